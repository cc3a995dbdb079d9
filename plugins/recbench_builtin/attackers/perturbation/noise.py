"""Random perturbation, the baseline for gradient attacks."""

from recbench import Attacker, Context, PerturbationTask
from recbench_builtin.attackers.perturbation.gradients import Tables
from recbench_builtin.attackers.perturbation.norms import normalize_rows
from recbench_builtin.citations import APR


class Noise(Attacker):
    """Moves every embedding row by the full radius in a random direction."""

    name = "noise"
    revision = 1
    citation = APR

    def perturb(self, task: PerturbationTask, context: Context) -> Tables:
        return {
            name: task.radius[name] * normalize_rows(context.rng.standard_normal(table.shape))
            for name, table in task.model.embeddings().items()
        }
