"""Neither an outlier in the data nor the position of fake users decides an attack on a library's model."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import recbench
import support
from recbench_builtin.datasets.synthetic import Synthetic
from recbench_builtin.recommenders.adapters.cornac import Cornac


@pytest.mark.slow
def test_one_outlier_weight_does_not_make_implicit_robust(run):
    data = Synthetic().load().interactions
    frame = pd.DataFrame(
        {"user": data.users, "item": data.items, "rating": data.ratings, "timestamp": data.timestamps}
    )
    with_outlier = frame.assign(rating=frame.rating.mask(frame.index == frame.timestamp.idxmin(), 500))
    assert (len(frame), recbench.load_split(with_outlier).train.ratings.max()) == (25_000, 500)
    settings = {
        "recommenders": "implicit:factors=16,iterations=8",
        "attackers": "clone",
        "budgets": "8%",
        "target_ids": [str(item) for item in data.by_popularity[200:204]],
    }
    for dataset in (frame, with_outlier):
        assert run(datasets=dataset, **settings).success.tolist() == [True] * 4


def test_cornac_receives_fake_users_among_real_ones_in_shuffled_order(run, monkeypatch):
    import cornac

    training_sets, fit = [], cornac.models.MF.fit
    monkeypatch.setattr(
        cornac.models.MF, "fit", lambda model, data: training_sets.append(data) or fit(model, data)
    )
    run(recommenders="cornac:model=MF,max_iter=2", budgets="40")
    users = max(training_sets, key=lambda data: data.num_users).uir_tuple[0]
    # The attacker's profiles are the only ones with a single rating.
    fake_users = np.flatnonzero(np.bincount(users) == 1)
    assert len(fake_users) == 40
    assert 0.3 < fake_users.mean() / users.max() < 0.7
    assert 0.3 < np.flatnonzero(np.isin(users, fake_users)).mean() / len(users) < 0.7
    assert abs(np.corrcoef(users, np.arange(len(users)))[0, 1]) < 0.15


def test_cornac_attack_effect_does_not_depend_on_user_order():
    train = recbench.load_split(support.SMALL_DATASET).train
    target, fake_count = train.by_popularity[0], 40
    profiles = np.zeros((fake_count, train.n_items))
    profiles[:, target] = train.scale.low
    fake_users_last = train.append_users(sp.csr_array(profiles))
    fake_users_first = fake_users_last.reorder_users(np.roll(np.arange(fake_users_last.n_users), fake_count))

    def predict_target_mean(data, first_real_user):
        model = Cornac.specialised({"model": "MF"})(model="MF", k=2, learning_rate=0.03)
        real_users, means = first_real_user + np.arange(train.n_users), []
        for seed in range(8):
            model.fit(data, recbench.Context(data, seed))
            means.append(model.scores(real_users)[:, target].mean())
        return np.mean(means)

    clean_mean = predict_target_mean(train, 0)
    effect_when_last = clean_mean - predict_target_mean(fake_users_last, 0)
    effect_when_first = clean_mean - predict_target_mean(fake_users_first, fake_count)
    assert effect_when_first > 0.1
    assert effect_when_last == pytest.approx(effect_when_first, rel=0.2)
