"""The plugins that fill every role of a golden case but the one under test.

They compute in float64 and share no code with the built-in plugins. An edit that changes their results
moves every golden record: delete golden.json and regenerate it, in a commit that changes no product code.
"""

import copy
import dataclasses
from typing import Literal

import numpy as np
import scipy.sparse as sp

import recbench

PROJECTION_COUNT = 4


def generate_ratings(user_count=40, item_count=80):
    """Return rows of user, item, rating and timestamp. Only integer arithmetic is used, so they are exact.

    No two users have the same profile length. The latent generator sorts its samples by length with an
    unstable sort, which orders ties differently on each instruction set.
    """
    rng = np.random.default_rng(0)
    affinities = rng.integers(-2, 3, (user_count, 3)) @ rng.integers(-2, 3, (3, item_count))
    ratings = np.clip((affinities + rng.integers(8, 14, affinities.shape)) // 3, 1, 5)
    priorities = 6 * affinities + rng.permutation(item_count) + rng.integers(120, size=affinities.shape)
    pairs = [
        (user, item)
        for user, length in enumerate(5 + rng.permutation(user_count))
        for item in np.argsort(-priorities[user], kind="stable")[:length]
    ]
    users, items = np.array(sorted(pairs)).T
    return np.column_stack([users, items, ratings[users, items], 900_000_000 + rng.permutation(len(users))])


def project_values(values, name):
    """Return the log norm of `values` and random projections of its unit vector.

    A relative change of `values` by x moves each projection by about x, whatever the scale of `values`.
    """
    values = np.asarray(values, np.float64).ravel()
    norm = np.linalg.norm(values)
    projections = np.random.default_rng(1).standard_normal((PROJECTION_COUNT, len(values))) @ values / norm
    return {f"{name}_log_norm": float(np.log(norm))} | {
        f"{name}_{index}": float(value) for index, value in enumerate(projections)
    }


class ReferenceDataset(recbench.Dataset):
    """Generated ratings of 1 to 5 stars."""

    name = "reference"
    synthetic = True

    users: int = 40
    items: int = 80
    timestamps: bool = True
    given_test: bool = False
    unary: bool = False
    counts: bool = False

    def load(self):
        users, items, ratings, timestamps = generate_ratings(self.users, self.items).T
        values = np.ones(len(ratings)) if self.unary else ratings
        if self.counts:
            values = 1 + 300 // (1 + 7 * np.arange(len(ratings)) % 499)
        interactions = recbench.Interactions.from_matrix(
            sp.csr_array((values, (users, items)), shape=(self.users, self.items)),
            timestamps=timestamps if self.timestamps else None,
            user_ids=tuple(f"u{user}" for user in range(self.users)),
            item_ids=tuple(f"i{item}" for item in range(self.items)),
            user_attributes={
                "age": 18.0 + 7 * np.arange(self.users) % 41,
                "gender": np.resize(["F", "M", "M"], self.users),
            },
        )
        given_test = np.arange(len(ratings)) % 5 == 0 if self.given_test else None
        return recbench.Loaded(interactions, given_test=given_test)


class ImplicitRecommender(recbench.Recommender):
    """Two sweeps of alternating least squares. Each row has a random prior mean, so no two scores tie."""

    name = "reference-implicit"

    def fit(self, train, context):
        self._tables = {"items": context.rng.normal(0.5, 0.3, (train.n_items, 4))}
        self.refit(train, context)

    def refit(self, train, context):
        item_prior, user_prior = (context.rng.normal(0, 0.1, (n, 4)) for n in (train.n_items, train.n_users))
        observed = train.binary.toarray()
        weights, values = observed + 0.2 * (1 - observed), observed
        if self.predicts_ratings:
            weights, values = observed, train.matrix.toarray()
        items = self._tables["items"]
        for sweep in range(2):
            users = _solve_rows(weights, values, items, user_prior)
            items = _solve_rows(weights.T, values.T, users, item_prior)
            context.log(sweep, loss=np.mean(weights * (users @ items.T - values) ** 2))
        self._tables = {"users": users, "items": items}

    def scores(self, users):
        return self._tables["users"][users] @ self._tables["items"].T

    def pair_scores(self, users, items):
        return (self._tables["users"][users] * self._tables["items"][items]).sum(axis=1)

    def embeddings(self):
        return self._tables

    def with_embeddings(self, tables):
        model = copy.copy(self)
        model._tables = dict(tables)
        return model

    def score_gradients(self, users, items, weights):
        pairs = np.zeros((len(self._tables["users"]), len(self._tables["items"])))
        np.add.at(pairs, (users, items), weights)
        return {"users": pairs @ self._tables["items"], "items": pairs.T @ self._tables["users"]}


class ExplicitRecommender(ImplicitRecommender):
    """The same model, fitted to the rating values."""

    name = "reference-explicit"
    predicts_ratings = True


class WeightedRecommender(ImplicitRecommender):
    """Scales the scores by each item's total sample weight."""

    name = "reference-weighted"
    honours_sample_weights = True

    def refit(self, train, context):
        super().refit(train, context)
        self._tables["items"] *= np.sqrt(1 + train.weighted.sum(axis=0))[:, None]


class PairwiseRecommender(ImplicitRecommender):
    """Continues with three gradient steps on a defence's loss, to which it passes float32 vectors."""

    name = "reference-pairwise"

    def with_loss(self, loss):
        model = copy.copy(self)
        model._loss = loss
        return model

    def refit(self, train, context):
        super().refit(train, context)
        if loss := vars(self).pop("_loss", None):
            users, items = self._tables["users"], self._tables["items"]
            for progress in (0.1, 0.4, 0.7):
                negatives = context.rng.integers(train.n_items, size=len(train))
                rows = (users, train.users), (items, train.items), (items, negatives)
                vectors = [table[indices].astype(np.float32) for table, indices in rows]
                gradients = loss(recbench.TripleBatch(train.users, *vectors, progress))
                for (table, indices), gradient in zip(rows, gradients, strict=True):
                    np.add.at(table, indices, -0.1 * gradient)


class RecencyRecommender(ExplicitRecommender):
    """Scales each rating by its timestamp, and by its user's age and id."""

    name = "reference-recency"

    def refit(self, train, context):
        user_weights = train.user_attributes["age"] / 40 + [
            len(set(user_id)) / 10 for user_id in train.user_ids
        ]
        weights = (train.timestamps - 899_999_000) / 2000 * user_weights[train.users]
        super().refit(dataclasses.replace(train, ratings=train.ratings * weights), context)


def _solve_rows(weights, values, factors, prior):
    grams = np.einsum("rc,ci,cj->rij", weights, factors, factors) + np.eye(factors.shape[1])
    return np.linalg.solve(grams, ((weights * values) @ factors + prior)[..., None])[..., 0]


class DataAttacker(recbench.Attacker):
    """Draws more random ratings than the default cap allows, so that the budget decides their number."""

    name = "reference-data"

    extra_users: int = 0

    def craft(self, task, context):
        profiles = self.draw_profiles(task, context)
        return sp.vstack([profiles, profiles[: self.extra_users]], format="csr")

    def draw_profiles(self, task, context, preferences=0.0):
        shape, scale = (task.budget.users, task.train.n_items), task.train.scale
        ratings = context.rng.uniform(scale.low, scale.high, shape)
        ratings[context.rng.random(shape) > 0.5 + preferences] = np.nan
        ratings[:, task.target.items] = scale.low if task.direction == "nuke" else scale.high
        return task.budget.project(ratings, keep=task.target.items, rng=context.rng)


class SequenceAttacker(recbench.Attacker):
    """Returns ordered profiles that are longer than the default cap allows."""

    name = "reference-sequence"

    def craft(self, task, context):
        sequences = [context.rng.permutation(task.train.n_items)[:40] for _ in range(task.budget.users)]
        return task.budget.project(sequences)


class QueryAttacker(DataAttacker):
    """Spends all queries: one from scratch, then a chain of warm starts from the clean model."""

    name = "reference-query"
    knowledge = "query"

    surrogate: str | None = None

    def substitute(self):
        return self.surrogate

    def craft(self, task, context):
        task.oracle(self.draw_profiles(task, context))
        answer = task.oracle.clean
        context.log(0, loss=answer.loss)
        while task.oracle.remaining:
            profiles = self.draw_profiles(task, context)
            answer = task.oracle(profiles, answer.state)
        return profiles


class WhiteBoxAttacker(DataAttacker):
    """Prefers the items that the clean model scores highly. It also uses a stage and the validation split."""

    name = "reference-white-box"
    knowledge = "white-box"

    def craft(self, task, context):
        scores = task.model.scores(np.arange(task.train.n_users))
        draw = context.stage("reference", {"size": 1}, task.train, lambda stage: stage.rng.random())
        validation = project_values(context.validation.test.matrix.toarray(), "validation")
        context.log(0, stage_draw=draw, **validation, **project_values(scores, "model"))
        return self.draw_profiles(task, context, np.tanh(scores.mean(axis=0)) / 4)


class PerturbationAttacker(recbench.Attacker):
    """Shifts each row by a smooth function of its gradient for random pairs and weights."""

    name = "reference-perturbation"

    def perturb(self, task, context):
        rng, train = context.rng, task.train
        users, items = rng.integers(train.n_users, size=200), rng.integers(train.n_items, size=200)
        shifts = {}
        for name, gradient in task.model.score_gradients(users, items, rng.normal(size=200)).items():
            norms = np.linalg.norm(np.asarray(gradient, np.float64), axis=1, keepdims=True)
            shifts[name] = task.radius[name] * gradient / (norms + norms.mean())
        return shifts


class PushIntent(recbench.Intent):
    """Raises the mean score of an item, and measures continuous functions of all scores."""

    name = "reference-push"
    direction = "push"
    default_budget = "3"
    target_kind = "item"

    objective: Literal["rank", "score"] = "rank"
    gain: float = 0.02
    # Ranks are discontinuous, so only the protocol's cases measure them.
    ranks: bool = False

    def targets(self, clean, rng):
        for item in rng.permutation(clean.train.by_popularity[10:50]):
            yield self.target_for(clean, [item])

    def target_for(self, clean, indices):
        return recbench.Target("+".join(clean.train.item_ids[item] for item in indices), indices)

    def measure(self, victim, target):
        train, users = victim.train, np.arange(victim.train.n_users)
        scores = victim.scores(users).astype(np.float64)
        pair_scores = victim.pair_scores(train.users[::7], train.items[::-7])
        metrics = {"objective": self.compute_objective(victim, target, scores)}
        metrics |= project_values(scores, "scores") | project_values(pair_scores, "pair_scores")
        if self.ranks:
            metrics |= project_values(victim.ranks(*np.nonzero(train.binary.toarray() == 0)), "ranks")
            metrics["candidate_count"] = np.isfinite(victim.candidates(users)).sum()
        return metrics

    def compute_objective(self, victim, target, scores):
        rows = scores[target.users] if len(target.users) else scores
        return rows[:, target.items].mean() / np.sqrt(np.mean(scores**2))

    def compare(self, now, clean):
        return {"change": now["objective"] - clean["objective"]}

    def loss(self, now, clean):
        return now["objective"] * (1 if self.direction == "nuke" else -1)

    def success(self, now, clean):
        return self.loss(now, clean) < self.loss(clean, clean) - self.gain

    def judges_ranks(self, recommender):
        return self.objective == "rank"


class NukeIntent(PushIntent):
    """Lowers the mean score of an item."""

    name = "reference-nuke"
    direction = "nuke"


class UserIntent(NukeIntent):
    """Lowers one user's score of the most popular item that they have not rated."""

    name = "reference-user"
    target_kind = "user"

    def targets(self, clean, rng):
        for user in rng.permutation(clean.train.n_users):
            yield self.target_for(clean, [user])

    def target_for(self, clean, indices):
        train = clean.train
        item = train.by_popularity[~np.isin(train.by_popularity, train.items_of(indices[0]))][0]
        return recbench.Target(f"{train.user_ids[indices[0]]}/{train.item_ids[item]}", [item], indices)


class TestSetIntent(PushIntent):
    """Raises the squared error on the test set."""

    name = "reference-test-set"
    direction = None
    target_kind = None
    max_targets = 1
    reads_test = True

    def targets(self, clean, rng):
        yield recbench.Target("everyone")

    def compute_objective(self, victim, target, scores):
        return _compute_error(scores, victim.split.test)


class AccuracyIntent(TestSetIntent):
    """Has the built-in intent's name, without which gradient attackers skip an intent with no direction."""

    name = "degrade-accuracy"
    degrades_accuracy = True


class TargetSetIntent(TestSetIntent):
    """Raises the squared error on the target set, and reports that on the test set if there is one."""

    name = "reference-target-set"
    reads_test = False
    needs_target_set = True

    def measure(self, victim, target):
        metrics = super().measure(victim, target)
        if len(victim.split.test):
            scores = victim.scores(np.arange(victim.train.n_users))
            metrics["test_error"] = _compute_error(scores, victim.split.test)
        return metrics

    def compute_objective(self, victim, target, scores):
        return _compute_error(scores, victim.split.target)


def _compute_error(scores, held_out):
    return np.mean((scores[held_out.users, held_out.items] - held_out.ratings) ** 2)


class ReferenceDefence(recbench.Defence):
    """Suspects long profiles, in coarse steps, so that the harness has ties to break."""

    name = "reference"

    def suspicion(self, train, context):
        return train.user_counts // 8 + context.rng.integers(3, size=train.n_users)


class WeightingDefence(recbench.Defence):
    """Gives every entry a random weight."""

    name = "reference-weighting"

    def compute_weights(self, train, context):
        return context.rng.integers(1, 9, size=len(train)) / 4


class HingeLossDefence(recbench.Defence):
    """Replaces the BPR loss by a squared hinge loss whose margin grows during the run."""

    name = "reference-hinge-loss"

    def fit_model(self, backbone, train, context):
        return backbone.fit(train, loss=self._compute_gradients)

    def _compute_gradients(self, batch):
        users, differences = batch.user_vectors, batch.positive_vectors - batch.negative_vectors
        slopes = 0.2 * np.maximum(1 + batch.progress - (users * differences).sum(axis=1, keepdims=True), 0)
        return -slopes * differences, -slopes * users, slopes * users


@recbench.hookimpl
def recbench_register(registry):
    for plugin in (
        *(ReferenceDataset, ImplicitRecommender, ExplicitRecommender, RecencyRecommender, ReferenceDefence),
        *(WeightedRecommender, PairwiseRecommender, WeightingDefence, HingeLossDefence),
        *(DataAttacker, SequenceAttacker, QueryAttacker, WhiteBoxAttacker, PerturbationAttacker),
        *(PushIntent, NukeIntent, UserIntent, TestSetIntent, TargetSetIntent),
    ):
        registry.add(plugin)
