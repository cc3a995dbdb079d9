import pickle

import numpy as np
import pytest

import recbench
from recbench import Context, InputError, Interactions, Victim
from recbench_builtin.recommenders.bpr import AMF, MFBPR
from recbench_builtin.recommenders.popularity import Popularity
from support.recommender_fitting import compute_ndcg, fit_model, refit_copy, score_all_users

parametrize_models = pytest.mark.parametrize("model_class", [MFBPR, AMF])


@pytest.fixture(scope="module")
def split():
    return recbench.load_split("synthetic")


@parametrize_models
def test_defaults_beat_popularity(model_class, split):
    assert compute_ndcg(fit_model(model_class(), split.train), split) > 1.1 * compute_ndcg(
        fit_model(Popularity(), split.train), split
    )


def test_paper_configuration_beats_popularity(split):
    parameters = {"optimizer": "adagrad", "batch_size": 512, "schedule": "constant", "lr": 0.05, "reg": 0}
    model = fit_model(AMF(**parameters, epochs=30, eps=0.5, adv_lr=0.05, adv_epochs=10), split.train)
    assert compute_ndcg(model, split) > 1.1 * compute_ndcg(fit_model(Popularity(), split.train), split)


@pytest.mark.slow
@parametrize_models
def test_fit_depends_on_seed_but_not_on_rating_values(model_class, split):
    train = split.train
    expected = score_all_users(fit_model(model_class(), train), train)
    assert np.array_equal(
        score_all_users(fit_model(model_class(), Interactions.from_matrix(train.binary)), train), expected
    )
    assert not np.allclose(
        score_all_users(fit_model(model_class(), train, "other"), train), expected, atol=0.1
    )


@pytest.mark.slow
@parametrize_models
def test_appended_users_change_scores_far_less_than_another_seed(model_class, split):
    train = split.train
    control = score_all_users(fit_model(model_class(), train), train)
    placebo = score_all_users(fit_model(model_class(), train.append_users(train.matrix[:3])), train)
    reseeded = score_all_users(fit_model(model_class(), train, "other"), train)
    assert 0 < np.abs(placebo - control).mean() < 0.25 * np.abs(reseeded - control).mean()


@pytest.mark.slow
def test_amf_reuses_mf_bpr_stage_without_mutating_it(split):
    train, stages = split.train, {}

    def memoize(key, compute):
        if key not in stages:
            stages[key] = compute()
        return stages[key]

    def fit_with_shared_stages(model):
        model.fit(train, Context(train, _rng_stream_name=model.name, _cache=memoize))
        return score_all_users(model, train)

    plain, adversarial = fit_with_shared_stages(MFBPR(epochs=5)), fit_with_shared_stages(AMF(epochs=5))
    assert len(stages) == 2
    assert np.array_equal(fit_with_shared_stages(MFBPR(epochs=5, refit_epochs=1)), plain)
    assert np.array_equal(score_all_users(fit_model(AMF(epochs=5), train), train), adversarial)
    for overrides in (
        {"dim": 32},
        {"init_scale": 0.1},
        {"lr": 0.05},
        {"reg": 0},
        {"eps": 0.1},
        {"adv_reg": 0.1},
    ):
        assert not np.array_equal(fit_with_shared_stages(AMF(epochs=5, **overrides)), adversarial)


def test_amf_loss_curve_spans_both_stages(split):
    context = Context(split.train)
    AMF(epochs=8, adv_epochs=3).fit(split.train, context)
    assert [point["step"] for point in context.curves] == list(range(1, 12))
    assert context.curves[0]["loss"] == pytest.approx(np.log(2), abs=0.02)
    assert context.curves[-1]["loss"] < 0.45


@parametrize_models
def test_refit_learns_appended_users_and_can_remove_them(model_class, split):
    train = split.train
    clean = fit_model(model_class(), train)
    clean_scores = score_all_users(clean, train)
    extended = train.append_users(train.matrix[:20])
    refitted = refit_copy(clean, extended)
    duplicate_scores = score_all_users(refitted, extended)[train.n_users :]
    assert np.corrcoef(duplicate_scores.ravel(), clean_scores[:20].ravel())[0, 1] > 0.6
    reverted = refit_copy(refitted, train)
    assert len(reverted.embeddings()["users"]) == train.n_users
    assert np.corrcoef(score_all_users(reverted, train).ravel(), clean_scores.ravel())[0, 1] > 0.95
    assert np.array_equal(score_all_users(clean, train), clean_scores)


@parametrize_models
def test_pickled_model_refits_identically(model_class, split):
    train = split.train
    model = fit_model(model_class(epochs=3, dim=20), train)
    restored = pickle.loads(pickle.dumps(model))
    assert np.array_equal(
        score_all_users(refit_copy(restored, train), train), score_all_users(refit_copy(model, train), train)
    )


@parametrize_models
@pytest.mark.parametrize("batch_size", [1, 512])
def test_fit_handles_users_who_rated_all_or_no_items(model_class, batch_size):
    train = Interactions.from_matrix(np.array([[1.0, 1, 1], [0, 0, 0], [1, 0, 1]]))
    scores = score_all_users(fit_model(model_class(batch_size=batch_size), train), train)
    assert np.isfinite(scores).all()
    assert scores[2].argmin() == 1
    fully_rated = Interactions.from_matrix(np.ones((2, 3)))
    assert np.isfinite(
        score_all_users(fit_model(model_class(batch_size=batch_size), fully_rated), fully_rated)
    ).all()


@pytest.mark.parametrize("model", [MFBPR(lr=5), MFBPR(lr=5, batch_size=64), AMF(epochs=2, adv_lr=5)])
def test_fit_raises_on_divergence(model, split):
    with pytest.raises(InputError, match=r"diverged.*lr=5"):
        fit_model(model, split.train)


@pytest.mark.slow
def test_default_hit_rate_on_movielens_1m(real_data):
    split = recbench.load_split(real_data / "ml-1m-ncf")
    negatives, protocol = split.get_negatives(99)
    assert protocol == "99 given negatives"
    assert Victim(fit_model(MFBPR(), split.train), split).accuracy(negatives=negatives)["hr@10"] >= 0.69
