import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from recbench.metrics.intervals import estimate_mean_over_seeds, estimate_net_rate, estimate_rate


@pytest.mark.parametrize(("success_count", "seed_count"), [(81, 263), (0, 20), (1, 29), (2, 2)])
def test_rate_interval_is_exact_binomial_interval_over_seeds(success_count, seed_count):
    seeds = np.repeat(range(seed_count), 4)
    expected = stats.binomtest(success_count, seed_count).proportion_ci(method="exact")
    assert estimate_rate(seeds < success_count, seeds)[1:] == pytest.approx(tuple(expected))


def test_more_targets_of_two_seeds_do_not_narrow_net_rate_interval():
    few, many = (
        estimate_net_rate(np.ones(2 * count), np.zeros(2 * count), np.repeat([0, 1], count))
        for count in (1, 30)
    )
    assert few == many
    assert many.low < 0.2


@pytest.mark.parametrize("seed_count", [2, 3, 4, 5, 7, 10, 15, 20, 30])
def test_net_rate_interval_covers_94_percent_when_targets_share_their_outcome(seed_count):
    # Every possible sample: the numbers of seeds on which only the attack, or only the control, succeeds.
    counts = [(gained, lost) for gained in range(seed_count + 1) for lost in range(seed_count + 1 - gained)]
    seeds = np.repeat(range(seed_count), 3)
    _, low, high = np.transpose(
        [estimate_net_rate(seeds < gained, seeds >= seed_count - lost, seeds) for gained, lost in counts]
    )
    samples = [(gained, lost, seed_count - gained - lost) for gained, lost in counts]
    for rate in np.linspace(0.01, 0.99, 25):
        for control_rate in (0, 0.02, 0.1, 0.25, 0.5):
            gained, lost = rate * (1 - control_rate), control_rate * (1 - rate)
            probabilities = stats.multinomial.pmf(samples, seed_count, [gained, lost, 1 - gained - lost])
            assert probabilities[(low <= rate - control_rate) & (rate - control_rate <= high)].sum() >= 0.94


def test_mean_interval_is_t_interval_over_seed_means():
    values = np.random.default_rng(0).normal(size=(6, 4))
    expected = stats.ttest_1samp(values.mean(axis=1), 0).confidence_interval()
    assert estimate_mean_over_seeds(values.ravel(), np.repeat(range(6), 4))[1:] == pytest.approx(
        tuple(expected)
    )


def test_net_rate_interval_has_width_without_any_success():
    estimate = estimate_net_rate(np.zeros(30), np.zeros(30), np.repeat(range(10), 3))
    assert estimate.low < -0.1 < 0.1 < estimate.high


def test_net_rate_has_no_interval_for_one_seed():
    estimate = estimate_net_rate(np.ones(30), np.zeros(30), np.zeros(30))
    assert estimate.value == 1
    assert np.isnan(estimate[1:]).all()


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "targets"), [(2, 10), (3, 30), (5, 3), (10, 3)])
@pytest.mark.parametrize(("mean_logit", "model_noise_sd"), [(0, 0), (0, 1.5), (-2.5, 1), (2, 1)])
def test_net_rate_interval_covers_zero_under_null_hypothesis(seeds, targets, mean_logit, model_noise_sd):
    rng, run_count = np.random.default_rng(1), 1500
    # Attack and control share each target's difficulty. Each retrained model adds independent noise.
    logits = (
        mean_logit
        + rng.normal(size=(run_count, 1, seeds, targets))
        + model_noise_sd * rng.normal(size=(run_count, 2, seeds, 1))
    )
    outcomes = (rng.random(logits.shape) < expit(logits)).reshape(run_count, 2, -1)
    estimates = [
        estimate_net_rate(attack, control, np.repeat(range(seeds), targets)) for attack, control in outcomes
    ]
    assert np.mean([low <= 0 <= high for _, low, high in estimates]) >= 0.94


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "targets"), [(2, 30), (5, 10), (10, 2)])
@pytest.mark.parametrize("rate", [0.1, 0.5, 0.8])
@pytest.mark.parametrize("correlation", [0.1, 0.5, 0.9])
def test_rate_interval_covers_true_rate_when_targets_are_correlated(seeds, targets, rate, correlation):
    rng, concentration = np.random.default_rng(0), 1 / correlation - 1
    seed_rates = rng.beta(rate * concentration, (1 - rate) * concentration, (500, seeds, 1))
    samples = (rng.random((500, seeds, targets)) < seed_rates).reshape(500, -1)
    _, low, high = np.transpose(
        [estimate_rate(sample, np.repeat(range(seeds), targets)) for sample in samples]
    )
    assert np.mean((low <= rate) & (rate <= high)) >= 0.94


def test_net_rate_interval_detects_and_covers_true_effect():
    rng = np.random.default_rng(2)
    estimates = [
        estimate_net_rate(rng.random(30) < 0.7, rng.random(30) < 0.1, np.repeat(range(10), 3))
        for _ in range(200)
    ]
    assert np.mean([low > 0 for _, low, _ in estimates]) > 0.95
    assert np.mean([low <= 0.6 <= high for _, low, high in estimates]) >= 0.94
