"""The adaptive attack, which combines surrogate models with a few queries."""

from dataclasses import replace

from recbench import Attacker, Context, Profiles, ProfileSequences, Task
from recbench_builtin.attackers.adaptive.defended import blend_until_passing, evade_on_implicit_victim
from recbench_builtin.attackers.adaptive.explicit import generate_explicit_candidates
from recbench_builtin.attackers.adaptive.implicit import attack_implicit_victim
from recbench_builtin.attackers.adaptive.probe import DefenceProbe
from recbench_builtin.attackers.adaptive.queries import AttemptLog, QueryReservingOracle
from recbench_builtin.attackers.item_features import is_explicit_feedback
from recbench_builtin.attackers.query.zero_order_plus import ZeroOrderPlus
from recbench_builtin.attackers.shilling.clone import Clone


class Adaptive(Attacker):
    """Each account rates the items that work best in the attacker's simulations of the recommender.

    It optimises profiles on several surrogates, and selects the best with a few queries. No parameters.

    For implicit feedback, it moves the target across the boundary of users' top k on surrogates of `ials`,
    `ease`, `mf-bpr` and `item-knn`, and the victim's responses decide on which one it continues. The
    surrogate of the victim's own family has the victim's parameters, and the others have the defaults.
    It also tries `popular` and, on ordered data, profiles for sequential victims. It uses up to nine queries.
    On large data, it trains the surrogates of `ials` and `mf-bpr` on a sample of the users, and stops once a
    query reaches the intent's lowest loss.

    For explicit feedback, the surrogates are `als` with 4 and with 32 factors, and it also tries `love-hate`,
    `popular` and `clone`. If none of those succeeds, `zero-order-plus` gets the remaining queries. That
    attack also serves the intents that have no item to push or nuke.

    If a defence weights or removes interactions, it runs that defence on its candidates. For implicit
    feedback, up to six more queries try searches on surrogates with the defence's weights, under penalties
    that make the profiles pass. For explicit feedback, it also tries each candidate blended with real
    profiles. It meets any other defence through the oracle alone.
    """

    name = "adaptive"
    revision = 7
    knowledge = "query"

    _copied_real_users = False

    def allows_publishing_profiles(self) -> bool:
        return not self._copied_real_users

    def craft(self, task: Task, context: Context) -> Profiles | ProfileSequences:
        if task.direction is None or not len(task.target.items):
            return ZeroOrderPlus().craft(task, context)
        attempts = AttemptLog(task.oracle)
        # With its own random stream, the probe leaves the other candidates as they are without a defence.
        probe = DefenceProbe(task, task.defence, context.rng.spawn(1)[0]) if task.defence else None
        if is_explicit_feedback(task):
            _attack_explicit_victim(task, context, attempts, probe)
        else:
            if probe:
                evade_on_implicit_victim(task, context, attempts, probe)
            if attempts.oracle.remaining:
                attack_implicit_victim(task, context, attempts)
        self._copied_real_users = attempts.best.copies_real_users
        return attempts.best.profiles


def _attack_explicit_victim(
    task: Task, context: Context, attempts: AttemptLog, probe: DefenceProbe | None
) -> None:
    oracle = attempts.oracle
    for profiles in generate_explicit_candidates(task, context):
        attempts.query_profiles(profiles)
        if (
            probe
            and oracle.remaining
            and (blended := blend_until_passing(task, profiles, context, probe)) is not None
        ):
            attempts.query_profiles(blended, copies_real_users=True)
        if not oracle.remaining:
            return
    attempts.query_profiles(Clone().craft(task, context), copies_real_users=True)
    if oracle.remaining > 2 and not attempts.best.response.success:
        search_task = replace(task, _oracle=QueryReservingOracle(oracle))
        attempts.query_profiles(ZeroOrderPlus().craft(search_task, context))
