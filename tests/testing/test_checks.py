"""Tests that every built-in plugin passes the checks, and that every check detects a faulty plugin."""

import copy
import json
import threading
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import recbench
import support
from recbench.testing import CheckFailed, checks
from recbench.testing.stubs import Push, Ranker
from recbench_builtin.recommenders.bpr import MFBPR

# These run the same code as the defaults, in a tenth of the time.
FAST_PARAMETERS = dict.fromkeys(("convncf", "convncf-fism", "convncf-svdpp", "ancf"), ":dim=8") | {
    "revadv": ":steps=3,epochs=6,unroll=2,dim=8",
    "aush": ":steps=3",
    "leg-up": ":rounds=1,steps=2",
    "clear": ":rounds=2",
    "feo": ":epochs=2",
    "alternating": ":epochs=1",
    "sasrec": ":epochs=2",
    "gru4rec": ":epochs=2",
    "dpa2dl": ":rounds=2,epochs=1,steps=2",
}
# Public datasets are checked in tests/plugins/datasets, on small files, where no download can start.
BUILTIN_NAMES = (
    recbench.list_plugins().query("kind not in ('suite', 'dataset') or name in ('file', 'synthetic')").name
)


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILTIN_NAMES)
def test_builtin_plugin_passes_checks(name):
    table = recbench.check(name + FAST_PARAMETERS.get(name, ""))
    assert len(table) >= 5
    assert table.reason.dropna().tolist() == []


def create_subclass(base, **members):
    return type("Faulty", (base,), {"name": "faulty"} | members)


def transform_scores(transform, base=support.NoisyRecommender):
    return create_subclass(base, scores=lambda self, users: transform(base.scores(self, users)))


def extend_fit(after_fit):
    def fit(self, train, context):
        support.NoisyRecommender.fit(self, train, context)
        after_fit(self, train)

    return create_subclass(support.NoisyRecommender, fit=fit)


def draw_unseeded(size=None):
    return np.random.default_rng().random(size)


def create_projected_attacker(create_profiles):
    return support.create_attacker(lambda task: task.budget.project(create_profiles(task)))


def create_dense_profiles(task, value=np.nan):
    return np.full((task.budget.users, task.train.n_items), value)


def overwrite_ratings(train):
    torch.from_numpy(train.ratings).zero_()
    return np.zeros(train.n_users)


def create_defence(suspicion):
    return create_subclass(recbench.Defence, suspicion=lambda self, train, context: suspicion(train))


def create_dataset(**field_factories):
    def load(self):
        data = support.create_interactions([[1, 2, 3], [3, None, 1]])
        return recbench.Loaded(
            replace(data, **{key: create_value() for key, create_value in field_factories.items()})
        )

    return create_subclass(recbench.Dataset, load=load)


def create_intent(*target_factories):
    return create_subclass(
        Push, targets=lambda self, clean, rng: [create_target() for create_target in target_factories]
    )


def create_item_target(label="a", item=0, **details):
    return recbench.Target(label, np.array([item]), details=details)


def replace_embeddings_in_place(self, tables):
    self._tables = dict(tables)
    return self


def compute_unsummed_gradients(self, users, items, weights):
    gradients = Ranker.score_gradients(self, users, items, weights)
    gradients["items"][items] = weights[:, None] * self._tables["users"][users]
    return gradients


def transform_weights(method, transform):
    def train_model(self, train, context):
        weights = None if train.weights is None else transform(train.weights)
        getattr(MFBPR, method)(self, replace(train, weights=weights), context)

    return create_subclass(MFBPR, honours_sample_weights=True, **{method: train_model})


def train_with_negated_loss(self, loss):
    # A full step would diverge, and so fail for another reason.
    return MFBPR.with_loss(self, lambda batch: [-0.1 * gradient for gradient in loss(batch)])


def train_with_row_indices(self, loss):
    return MFBPR.with_loss(self, lambda batch: loss(replace(batch, users=batch.users + 100)))


NO_RATINGS_CHECK, DETERMINISM_CHECK, READ_ONLY_CHECK = (
    "users and items with no ratings",
    "same seed, same result",
    "inputs unchanged",
)
FAULTY_PLUGINS = [
    ("shapes", transform_scores(np.transpose)),
    ("finite scores", transform_scores(lambda scores: np.where(scores > 30, -np.inf, scores))),
    ("a row for each user", transform_scores(lambda scores: scores - scores.mean())),
    (
        DETERMINISM_CHECK,
        extend_fit(lambda self, train: setattr(self, "table", draw_unseeded(self.table.shape))),
    ),
    (READ_ONLY_CHECK, extend_fit(lambda self, train: overwrite_ratings(train))),
    (
        READ_ONLY_CHECK,
        create_subclass(
            support.NoisyRecommender, scores=lambda self, users: self.table[np.negative(users, out=users)]
        ),
    ),
    ("survives pickling", extend_fit(lambda self, train: setattr(self, "lock", threading.Lock()))),
    (
        NO_RATINGS_CHECK,
        extend_fit(lambda self, train: setattr(self, "table", self.table / train.item_counts)),
    ),
    ("predicts ratings", create_subclass(support.NoisyRecommender, predicts_ratings=True)),
    ("warm start", create_subclass(Ranker, refit=lambda self, train, context: None)),
    ("pair scores", create_subclass(Ranker, pair_scores=lambda self, users, items: self.scores(users)[:, 0])),
    ("embeddings", create_subclass(Ranker, with_embeddings=lambda self, tables: self)),
    ("embeddings", create_subclass(Ranker, with_embeddings=replace_embeddings_in_place)),
    ("gradients", create_subclass(Ranker, score_gradients=compute_unsummed_gradients)),
    ("sample weights", create_subclass(Ranker, honours_sample_weights=True)),
    ("sample weights", transform_weights("fit", lambda weights: 1.01 - weights)),
    ("sample weights", transform_weights("refit", np.ones_like)),
    ("pairwise loss", create_subclass(Ranker, with_loss=lambda self, loss: self)),
    ("pairwise loss", create_subclass(Ranker, with_loss=lambda self, loss: copy.copy(self))),
    ("pairwise loss", create_subclass(MFBPR, with_loss=train_with_negated_loss)),
    ("pairwise loss", create_subclass(MFBPR, with_loss=train_with_row_indices)),
    ("shapes", support.create_attacker(create_dense_profiles)),
    ("budget kept", support.create_attacker(lambda task: task.train.matrix[: task.budget.users][:6])),
    ("every rating scale", support.create_attacker(lambda task: 5 * sp.eye_array(1, task.train.n_items))),
    (
        DETERMINISM_CHECK,
        create_projected_attacker(lambda task: 5 * draw_unseeded(create_dense_profiles(task).shape)),
    ),
    (READ_ONLY_CHECK, support.create_attacker(lambda task: task.train.matrix.data.fill(1))),
    (
        NO_RATINGS_CHECK,
        create_projected_attacker(lambda task: create_dense_profiles(task, task.train.items_of(0)[0])),
    ),
    ("shapes", create_intent(create_item_target, create_item_target)),
    ("shapes", create_intent(lambda: create_item_target(item=100))),
    ("finite loss", create_subclass(Push, loss=lambda self, now, clean: np.nan)),
    ("no success without a change", create_subclass(Push, success=lambda self, now, clean: True)),
    ("the loss follows the direction", create_subclass(Push, loss=lambda self, now, clean: now["score"])),
    (DETERMINISM_CHECK, create_intent(lambda: create_item_target(str(draw_unseeded())))),
    ("survives pickling", create_intent(lambda: create_item_target(lock=threading.Lock()))),
    ("named targets", create_subclass(Push, target_kind="item")),
    ("shapes", create_defence(lambda train: train.item_counts)),
    (
        "every rating scale",
        create_defence(lambda train: np.full(train.n_users, np.ptp(train.ratings) * np.inf)),
    ),
    (DETERMINISM_CHECK, create_defence(lambda train: draw_unseeded(train.n_users))),
    (READ_ONLY_CHECK, create_defence(overwrite_ratings)),
    (NO_RATINGS_CHECK, create_defence(lambda train: train.matrix.sum(axis=1) / train.user_counts)),
    ("shapes", create_dataset(items=lambda: [0, 1, 1, 0, 2])),
    ("ids", create_dataset(user_ids=lambda: ("a", "a"))),
    ("finite ratings", create_dataset(ratings=lambda: [1, 2, 3, np.nan, 1])),
    (DETERMINISM_CHECK, create_dataset(timestamps=lambda: draw_unseeded(5))),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("title", "plugin"), FAULTY_PLUGINS, ids=[f"{plugin.kind}: {title}" for title, plugin in FAULTY_PLUGINS]
)
@pytest.mark.slow
def test_check_fails_on_faulty_plugin_with_fix_hint(title, plugin):
    first_check, *_ = all_checks = checks(plugin)
    (check,) = [check for check in all_checks if check.title == title]
    if title not in (
        "shapes",
        READ_ONLY_CHECK,
        "budget kept",
    ):  # the harness's guards fail the first check too
        first_check()
    with pytest.raises(CheckFailed) as failure:
        check()
    assert check.fix_hint in str(failure.value)


@pytest.mark.slow
def test_check_uses_registered_intent_if_attacker_skips_all_stubs():
    def skip_reason(self, recommender, intent, train):
        return None if intent.name == "promote-item" else "only promotes"

    assert set(
        recbench.check(support.create_attacker(support.push_targets, skip_reason=skip_reason)).status
    ) == {"ok"}


def test_check_command_reports_fix_and_skips_checks_after_first_fails(cli, tmp_path):
    (tmp_path / "custom.py").write_text(
        "import recbench\n"
        "class Custom(recbench.Recommender):\n    name = 'custom'\n"
        "    def fit(self, train, context): print('noise')\n"
        "@recbench.hookimpl\ndef recbench_register(registry): registry.add(Custom)\n"
    )
    result = cli("check custom --plugin custom.py --format json", status=1)
    assert [row["status"] for row in json.loads(result.stdout)] == ["failed"] + ["skipped"] * 7
    assert "must implement scores(users)" in result.stderr
    assert "Did you mean 'als'" in cli("check alss", status=2).stderr
    assert "Did you mean 'dim'" in cli("check als:dims=3", status=2).stderr
