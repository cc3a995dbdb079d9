"""The base class of the published attacks that train a surrogate model."""

from typing import Annotated, ClassVar

from pydantic import Field

from recbench import Attacker, Context, InputError, Intent, Interactions, Profiles, Recommender, Task
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem
from recbench_builtin.limits import MAX_COUNT


class SurrogateAttacker(Attacker):
    """Pushes or nukes items, using only the training data. Subclasses implement `learn_profiles`.

    Attributes:
        can_nuke: Whether the attack is defined for nuking. If not, it skips such intents.
    """

    can_nuke: ClassVar[bool] = True

    length: Annotated[
        int | None,
        Field(gt=0, le=MAX_COUNT, description="maximum ratings per profile, within --max-ratings"),
    ] = None

    def skip_reason(self, recommender: Recommender, intent: Intent, train: Interactions) -> str | None:
        if intent.direction == "nuke" and not self.can_nuke:
            return f"{self.name} can only push items"
        return None if intent.direction else f"{intent.name} has no item to push or nuke"

    def craft(self, task: Task, context: Context) -> Profiles:
        if not len(task.target.items):
            raise InputError(
                f"{self.name} needs target items, and the target {task.target.label} has only users. "
                "Use an intent on items, or a query attacker such as adaptive."
            )
        is_unbounded = task.budget.ratings is None and self.has_variable_length(task)
        problem = SurrogateProblem(task, self.length or (task.train.n_items if is_unbounded else None))
        return problem.expand_profiles(self.learn_profiles(problem, context))

    def has_variable_length(self, task: Task) -> bool:
        """Return True if the algorithm determines every profile's length, which only a budget then limits.

        Otherwise the length is an input, and without a rating budget its default is the real users' mean.
        """
        return False

    def learn_profiles(self, problem: SurrogateProblem, context: Context) -> Profiles:
        """Return `problem.profile_count` profiles over the items of `problem.train`.

        An implementation logs its objective under the name `loss`, starting at step 0.
        """
        raise NotImplementedError
