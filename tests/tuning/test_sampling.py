import math

import pytest

from recbench import Range
from recbench.tuning.sampling import MAX_PARALLEL_TRIALS, ConfigurationSampler

SPACE = {"x": Range(-5.0, 5.0), "size": Range(1, 100, log=True), "mode": ["a", None]}
DEFAULTS = {"x": 4.0, "size": 3, "mode": "a"}


def compute_loss(configuration):
    values = DEFAULTS | configuration
    return (values["x"] - 1) ** 2 + math.log(values["size"] / 20) ** 2 + (values["mode"] == "a")


def run_sampler(trial_count, *, parallel=False, space=SPACE, defaults=DEFAULTS, seed=0, loss=compute_loss):
    """Return all proposals. With `parallel`, trials finish only when needed, and the latest first."""
    sampler, proposals, losses = ConfigurationSampler(space, defaults, trial_count, seed), [], []
    while len(proposals) < sampler.trial_count:
        if (configuration := sampler.propose(losses)) is None:
            index = max(index for index, value in enumerate(losses) if value is None)
            losses[index] = loss(proposals[index])
        else:
            proposals.append(configuration)
            losses.append(None if parallel else loss(configuration))
    return proposals


def test_proposals_depend_on_seed_but_not_on_finishing_order_or_trial_count():
    proposals = run_sampler(24)
    assert proposals[0] == {}
    assert run_sampler(24, parallel=True) == proposals
    assert run_sampler(15) == proposals[:15]
    assert run_sampler(3, seed=1)[1:] != proposals[1:3]


def test_sampler_proposes_several_trials_without_any_loss():
    sampler = ConfigurationSampler(SPACE, DEFAULTS, 30, 0)
    assert None not in [sampler.propose([None] * index) for index in range(MAX_PARALLEL_TRIALS)]
    assert sampler.propose([None] * MAX_PARALLEL_TRIALS) is None


@pytest.mark.slow
def test_sampler_learns_from_losses():
    losses = [compute_loss(configuration) for configuration in run_sampler(80)]
    assert sum(losses[-30:]) / 30 < 0.5 * sum(losses[1:13]) / 12
    assert min(losses) < 0.2


@pytest.mark.parametrize("default", [None, 99.0, 0.99905])
def test_rounded_samples_stay_distinct_and_within_a_narrow_range(default):
    space = {"x": Range(0.99901, 0.99909, log=True)}
    proposals = run_sampler(14, space=space, defaults={"x": default}, loss=lambda _: math.inf)
    values = [configuration["x"] for configuration in proposals[1:]]
    assert all(0.99901 <= value <= 0.99909 for value in values)
    assert len(set(values)) > 10


def test_small_space_is_enumerated_once():
    proposals = run_sampler(6, space={"size": Range(2, 4), "mode": ["a", None]})
    assert proposals[0] == {}
    assert [tuple(configuration.values()) for configuration in proposals[1:]] == [
        (2, "a"), (2, None), (3, None), (4, "a"), (4, None),
    ]  # fmt: skip
