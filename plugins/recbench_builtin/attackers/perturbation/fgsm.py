"""The fast gradient method, with an L2 constraint on every row."""

from recbench import Context, PerturbationTask
from recbench_builtin.attackers.perturbation.base import GradientAttacker
from recbench_builtin.attackers.perturbation.gradients import Tables
from recbench_builtin.citations import APR


class FGSM(GradientAttacker):
    """Moves every embedding row by the full radius along its gradient."""

    name = "fgsm"
    revision = 1
    citation = APR

    def perturb(self, task: PerturbationTask, context: Context) -> Tables:
        return self.run_gradient_ascent(task, context, step_count=1, step_size=1.0)
