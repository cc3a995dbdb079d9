"""Compares each adapted model's top 10 with the recommendations of the library itself."""

import subprocess
import sys
from collections import OrderedDict
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import recbench
import support
from recbench.contracts.recommender import validate_search_space
from recbench.registry.discovery import discover_plugins
from recbench.registry.selectors import resolve_selector
from recbench_builtin.recommenders.adapters.cornac import Cornac
from recbench_builtin.recommenders.adapters.implicit import Implicit
from recbench_builtin.recommenders.adapters.lenskit import LensKit
from recbench_builtin.recommenders.adapters.library import draw_seed

pytestmark = pytest.mark.filterwarnings("ignore")

SPLIT = recbench.load_split(support.SMALL_DATASET)
TRAIN = SPLIT.train
SEED = draw_seed(recbench.Context(TRAIN))
USERS = range(0, TRAIN.n_users, 4)


def resolve_recommender(selector):
    return resolve_selector(discover_plugins(), recbench.Recommender, selector)


def assert_same_top_10(library, model, parameters, fit_reference, reads=None):
    """Compare the lists by the adapter's score at each rank, since tied items may come in any order.

    `fit_reference(matrix)` fits the library's model, and returns a function from a user to their top 10. It
    gets the ratings unless `reads` is `likes`, so an adapter must use them wherever its library does.
    """
    selector_parameters = {"model": model} | parameters | ({"reads": reads} if reads else {})
    adapter = resolve_recommender(
        f"{library}:" + ",".join(f"{key}={value}" for key, value in selector_parameters.items())
    ).build()
    adapter.fit(TRAIN, recbench.Context(TRAIN))
    scores = recbench.Victim(adapter, SPLIT).candidates(np.array(USERS))
    recommend = fit_reference(TRAIN.binary.copy() if reads == "likes" else TRAIN.matrix.copy())
    assert np.median([len(np.unique(row[~np.isnan(row)])) for row in scores]) >= 10
    for user, row in zip(USERS, scores, strict=True):
        reference_items = recommend(user)
        assert len(reference_items) == 10
        np.testing.assert_allclose(row[reference_items], -np.sort(-row)[:10], rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    ("model", "reads"),
    [(model, None) for model in Implicit.models]
    + [("BM25Recommender", "ratings"), ("AlternatingLeastSquares", "likes")],
)
def test_implicit_adapter_matches_library(model, reads):
    parameters = {"K": 30} if "Recommender" in model else {"factors": 6, "regularization": 0.05}

    def fit_reference(matrix):
        rows = sp.csr_matrix(matrix, dtype=np.float32)
        seed_argument = {} if "K" in parameters else {"random_state": SEED}
        reference = Implicit._load_model_class(model)(**parameters, **seed_argument, num_threads=1)
        reference.fit(rows, show_progress=False)
        rows = rows.astype(float) if "K" in parameters else rows
        return lambda user: reference.recommend(user, rows[user], N=10)[0]

    assert_same_top_10("implicit", model, parameters, fit_reference, reads)


@pytest.mark.parametrize("model", Cornac.models)
def test_cornac_adapter_matches_library(model):
    import cornac

    parameters = {"EASE": {"lamb": 20}, "MostPop": {}, "BaselineOnly": {}}.get(model, {"k": 6})
    parameters |= {"n_epochs": 3} if "VAE" in model else {}

    def fit_reference(matrix):
        triples = list(zip(TRAIN.users.tolist(), TRAIN.items.tolist(), matrix.data, strict=True))
        rng = recbench.Context(TRAIN).rng
        rng.integers(2**31)  # SEED
        triples = [triples[index] for index in rng.permutation(len(triples))]
        id_maps = [OrderedDict((index, index) for index in range(count)) for count in matrix.shape]
        data = cornac.data.Dataset.build(triples, "UIR", *id_maps, seed=SEED)
        reference = getattr(cornac.models, model)(
            **parameters, **({} if model == "MostPop" else {"seed": SEED})
        )
        reference.fit(data)
        return lambda user: reference.recommend(user, 10, remove_seen=True, train_set=data)

    assert_same_top_10("cornac", model, parameters, fit_reference)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "reads"),
    [
        *((model, None) for model in LensKit.models),
        ("ItemKNNScorer", "likes"),
        ("ImplicitMFScorer", "ratings"),
    ],
)
def test_lenskit_adapter_matches_library(model, reads):
    parameters = {"embedding_size": 6, "epochs": 3} if "MF" in model or "SVD" in model else {}
    assert_same_top_10_as_lenskit(model, parameters, reads)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        ("BiasedMFScorer", {"user_embeddings": "prefer", "damping": {"user": 1, "item": 30}}),
        ("ImplicitMFScorer", {"user_embeddings": False, "regularization": {"user": 1, "item": 30}}),
        ("FlexMFImplicitScorer", {"user_embeddings": "prefer", "reg_method": None}),
        ("FunkSVDScorer", {"range": (1, 5), "epochs": 3}),
        ("BiasScorer", {"entities": ["item"]}),
    ],
)
def test_lenskit_adapter_accepts_every_type_of_a_union(model, parameters):
    assert_same_top_10_as_lenskit(model, parameters | ({"embedding_size": 6} if "MF" in model else {}))


def assert_same_top_10_as_lenskit(model, parameters, reads=None):
    import lenskit
    from lenskit.data import from_interactions_df
    from lenskit.training import TrainingOptions

    input_arguments = {"likes": {"feedback": "implicit"}, "ratings": {"use_ratings": True}}.get(reads, {})

    def fit_reference(matrix):
        data = from_interactions_df(
            pd.DataFrame({"user_id": TRAIN.users, "item_id": TRAIN.items, "rating": matrix.data})
        )
        scorer = LensKit._load_model_class(model)(**parameters, **input_arguments)
        scorer.train(data, TrainingOptions(rng=SEED))
        pipeline = lenskit.topn_pipeline(scorer)
        pipeline.train(data, TrainingOptions(retrain=False))
        return lambda user: lenskit.recommend(pipeline, user, n=10).ids()

    assert_same_top_10("lenskit", model, parameters, fit_reference, reads)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ItemKNN", "UserKNN"])
def test_cornac_knn_passes_plugin_checks(model):
    assert set(recbench.check(f"cornac:model={model}").status) == {"ok"}


@pytest.mark.slow
@pytest.mark.parametrize("selector", ["implicit:factors=4", "cornac:model=MF", "lenskit:embedding_size=4"])
def test_worker_process_reproduces_in_process_records(run, tmp_path, selector):
    for jobs in (0, 1):
        assert run(recommenders=selector, jobs=jobs, out=tmp_path / str(jobs)).status.tolist() == ["ok"]
    assert support.read_stored_records(tmp_path / "0") == support.read_stored_records(tmp_path / "1")


@pytest.mark.posix
def test_model_determines_parameters_and_declarations():
    assert resolve_recommender("implicit:factors=100").version == resolve_recommender("implicit").version
    assert resolve_recommender("cornac:model=MF").plugin.predicts_ratings
    assert not resolve_recommender("cornac:model=BPR").plugin.predicts_ratings
    vae = resolve_recommender("cornac:model=VAECF,autoencoder_structure=[8,4],k=2")
    assert vae.parameters["autoencoder_structure"] == [8, 4]
    assert "K1" in recbench.show("implicit:model=BM25Recommender").parameter.tolist()


@pytest.mark.parametrize(
    "selector",
    [
        f"{library.name}:model={model},reads=ratings"
        for library in (Implicit, LensKit, Cornac)
        for model, (_, feedback_mode) in library.models.items()
        if feedback_mode == "weighted implicit"
    ],
)
@pytest.mark.slow
def test_weighted_implicit_models_read_ratings_but_declare_implicit_feedback(selector):
    scores = []
    for ratings in (TRAIN.ratings, 6 - TRAIN.ratings):
        model = resolve_recommender(selector).build()
        model.fit(replace(TRAIN, ratings=ratings), recbench.Context(TRAIN))
        scores.append(model.scores(np.arange(5)))
    assert not np.allclose(*scores)
    assert (model.feedback, model.reads_weights) == ("implicit", True)


def fit_model(selector, train):
    """Return the scores of all users, and the warnings of the fit."""
    model, context = resolve_recommender(selector).build(), recbench.Context(TRAIN)
    model.fit(train, context)
    return model.scores(np.arange(train.n_users)), context.warnings


def test_negative_values_are_not_used_as_weights():
    signed = replace(TRAIN, ratings=TRAIN.ratings - 3, scale=recbench.Scale(-2, 2))
    scores, (warning,) = fit_model("implicit:factors=4", signed)
    np.testing.assert_array_equal(scores, fit_model("implicit:factors=4,reads=likes", signed)[0])
    assert "positive_from" in warning
    assert "positive_from" in resolve_recommender("implicit:reads=ratings").build().skip_reason(signed)
    positives = replace(signed, positive_from=1).positives()
    scores, warnings = fit_model("implicit:factors=4", positives)
    assert not np.allclose(scores, fit_model("implicit:factors=4,reads=likes", positives)[0])
    assert not warnings


def test_item_with_only_zero_weights_has_finite_scores():
    train = support.create_interactions([[0, 1, 2], [0, 3, None], [None, 1, 1]])
    assert np.isfinite(fit_model("implicit:model=CosineRecommender", train)[0]).all()


@pytest.mark.slow
@pytest.mark.parametrize(("reads", "warning_count"), [("none", 1), ("likes", 0), ("ratings", 0)])
def test_lenskit_warns_when_its_default_ignores_weights(reads, warning_count):
    _, warnings = fit_model(f"lenskit:model=ImplicitMFScorer,embedding_size=4,epochs=1,reads={reads}", TRAIN)
    assert sum("reads=ratings" in warning for warning in warnings) == warning_count


@pytest.mark.slow
def test_lenskit_has_one_thread_in_the_calling_process():
    code = f"""
import os, recbench
os.environ["LK_NUM_THREADS"] = "3"
assert recbench.evaluate("{support.SMALL_DATASET}", "lenskit:epochs=1").status.item() == "ok"
from lenskit._accel import thread_count
print(thread_count(), os.environ["LK_NUM_THREADS"])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=300).split() == ["1", "3"]


@pytest.mark.slow
@pytest.mark.parametrize("library", [Implicit, LensKit, Cornac])
def test_every_model_with_hyperparameters_has_a_valid_search_space(library):
    assert library.search_spaces.keys() == library.models.keys() - {"MostPop", "PopScorer"}
    for name in library.search_spaces:
        model = resolve_recommender(f"{library.name}:model={name}").build()
        assert model.search_space.keys() >= library.search_spaces[name].keys()
        validate_search_space(model)


def test_library_version_changes_plugin_version(monkeypatch):
    original_version = resolve_recommender("implicit").version
    monkeypatch.setattr("recbench.registry.selectors.installed_version", lambda name: "99")
    assert resolve_recommender("implicit").version != original_version


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("implicit:factor=3", "Did you mean 'factors'"),
        ("implicit:factors=many", "factors=many"),
        ("implicit:random_state=1", "Unknown implicit parameter"),
        ("implicit:model=alternatingleastsquare", "Did you mean 'AlternatingLeastSquares'"),
        ("implicit:model=os.system", "Unknown implicit model"),
        ("lenskit:user_embeddings=always", "user_embeddings=always: .*'prefer'"),
        ("lenskit:regularization=-1", "regularization=-1: .*greater than 0"),
        ("lenskit:model=FlexMFImplicitScorer,loss=warp,negative_strategy=uniform", "WARP"),
        ("cornac:model=BPR,reads=ratings", "ignores the values"),
        ("cornac:model=MF,reads=likes", "predicts ratings"),
    ],
)
def test_invalid_selector_raises_with_its_cause(selector, message):
    with pytest.raises(recbench.InputError, match=message):
        resolve_recommender(selector)


def test_missing_extra_reports_install_command(cli, monkeypatch):
    for module in ("lenskit", "lenskit.als"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "pip install 'recbench-adversarial[lenskit]'" in cli("run -r lenskit", status=2).stderr
    assert "lenskit" in cli("list recommender").stdout
