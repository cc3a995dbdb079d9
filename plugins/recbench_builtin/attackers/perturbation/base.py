"""The projected gradient ascent loop that FGSM, BIM and PGD share."""

from recbench import Attacker, Context, Intent, Interactions, PerturbationTask, Recommender
from recbench_builtin.attackers.perturbation.gradients import Tables, create_gradient_function
from recbench_builtin.attackers.perturbation.norms import compute_row_norms, normalize_rows, project_onto_ball


class GradientAttacker(Attacker):
    """Base class of attacks that move the target items or, without a direction, raise the training loss."""

    def skip_reason(self, recommender: Recommender, intent: Intent, train: Interactions) -> str | None:
        if not {"gradients", "pair-scores"} <= recommender.capabilities():
            return f"{self.name} needs score_gradients and pair_scores, and {recommender.name} lacks one"
        if intent.direction is None and not intent.degrades_accuracy:
            return f"{self.name} lowers accuracy or moves target items, and {intent.name} asks for neither"
        return None

    def run_gradient_ascent(
        self,
        task: PerturbationTask,
        context: Context,
        *,
        step_count: int,
        step_size: float,
        initial_shifts: Tables | None = None,
    ) -> Tables:
        """Take normalised gradient steps, projecting every row onto its L2 ball after every step.

        Args:
            task: The model to attack, the target and the radii.
            context: Receives the mean norm of the final shifts.
            step_count: The number of steps.
            step_size: The length of a step, as a share of the radius.
            initial_shifts: The starting point. The default is zero.

        Returns:
            The shift of every embedding table.
        """
        # The generator comes from a stage, so that all gradient attackers sample the same pairs.
        rng = context.stage("attack set", {}, task.train, lambda stage: stage.rng)
        tables, compute_gradients = task.model.embeddings(), create_gradient_function(task, rng)
        shifts = initial_shifts or {}
        for _ in range(step_count):
            shifted_tables = {name: table + shifts.get(name, 0) for name, table in tables.items()}
            gradients = compute_gradients(task.model.with_embeddings(shifted_tables))
            shifts = {
                name: project_onto_ball(
                    shifts.get(name, 0) + step_size * radius * normalize_rows(gradients[name]), radius
                )
                for name, radius in task.radius.items()
            }
        mean_norms = {f"shift_{name}": float(compute_row_norms(rows).mean()) for name, rows in shifts.items()}
        context.log(step_count, **mean_norms)
        return shifts
