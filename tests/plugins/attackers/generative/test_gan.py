"""The `gan` attacker, and the initial sample that it shares with the query attacks."""

import subprocess
import sys

import numpy as np
import pytest

import recbench
import support
from recbench_builtin.attackers.generative.gan import Gan
from recbench_builtin.attackers.generative.latent import LatentGenerator


class RenamedGan(Gan):
    name = "renamed"


def craft_profiles(train, user_count, rating_count, **parameters):
    budget = recbench.Budget(user_count, rating_count, train.n_items, train.scale)
    task = recbench.Task(train, recbench.Target("any"), "push", budget, "explicit")
    return budget.validate_profiles(Gan(**parameters).craft(task, recbench.Context(train))).matrix


@pytest.mark.slow
def test_attackers_share_generator_and_initial_sample_per_target(run, monkeypatch):
    fit_calls, attackers_by_sample = [], {}
    original_fit, original_sample = LatentGenerator.fit, Gan.sample_initial_levels

    def record_fit(train, context):
        fit_calls.append(train)
        return original_fit(train, context)

    def record_sample(self, task, context):
        sample = original_sample(self, task, context)
        attackers_by_sample.setdefault(sample.tobytes(), []).append(self.name)
        return sample

    monkeypatch.setattr(LatentGenerator, "fit", record_fit)
    monkeypatch.setattr(Gan, "sample_initial_levels", record_sample)
    run(attackers=[Gan, RenamedGan], seeds=2, targets=3)
    assert len(fit_calls) == 2
    assert [sorted(names) for names in attackers_by_sample.values()] == [["gan", "renamed"]] * 6


@pytest.mark.slow
def test_rating_budget_only_removes_sampled_ratings():
    train = recbench.load_split(support.SMALL_DATASET).train
    uncapped, capped = craft_profiles(train, 10, None).toarray(), craft_profiles(train, 10, 40)
    assert np.count_nonzero(uncapped) > capped.nnz == 40
    np.testing.assert_array_equal(uncapped[capped.nonzero()], capped.data)


@pytest.mark.slow
@pytest.mark.parametrize("generator", ["latent", "dcgan"])
def test_gan_stores_zero_ratings_if_scale_includes_zero(generator):
    train = support.create_interactions([[0, -1, None, 0], [1, None, 0, 0], [0, 0, 0, None]])
    profiles = craft_profiles(train, 6, 12, generator=generator, generator_epochs=1)
    assert profiles.shape == (6, 4)
    assert profiles.nnz == 12
    assert 0 in profiles.data


@pytest.mark.slow
def test_importing_gan_does_not_import_torch():
    code = "import sys, recbench_builtin.attackers.generative.gan; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
