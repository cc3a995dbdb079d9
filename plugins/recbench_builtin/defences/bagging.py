"""Bagging: an ensemble of recommenders that are fitted on samples of the users."""

import heapq
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import scipy.sparse as sp
from pydantic import Field

from recbench import Array, Backbone, Context, Defence, Interactions, Profiles, ProtocolError, Recommender
from recbench_builtin.limits import MAX_COUNT, MAX_ITERATIONS
from recbench_builtin.numerics.jit import kernel
from recbench_builtin.numerics.rows import add_to_rows, iterate_row_blocks

# Limits on the members that stay in memory. The votes of the others are counted during the fit.
_MAX_RETAINED_MEMBERS, _MAX_RETAINED_BYTES = 16, 2**31
_SCORES_PER_BLOCK = 2**21


class Bagging(Defence):
    """Ranks items by the votes of models that are each fitted on a sample of the users.

    For each user in its sample, a member votes for the top `votes` items that the user has not rated. The
    paper's setting on MovieLens 100K is members=100000,share=0.212,votes=1. The defaults cost about ten fits
    instead, so a fake user is in many samples, and nothing is certified. The other departures are these:

    - Samples are balanced: the numbers of samples that two users are in differ by at most 1.
    - Items that tie with a member's best item without a vote get no vote either.
    - Items with equal votes are ranked by their mean score in the members that drew the user. Only the first
      16 members count for that, or fewer if they need over 2 GiB. If none drew the user, popularity decides.
    - For a model that predicts ratings, the prediction is that mean, and there are no votes.
    """

    name = "bagging"
    revision = 1
    citation = (
        "Jia, Liu, Hu and Gong, PORE: Provably Robust Recommender Systems against Data Poisoning Attacks, "
        "USENIX Security 2023"
    )

    members: Annotated[int, Field(gt=0, le=MAX_ITERATIONS, description="number of models to fit")] = 10
    share: Annotated[float, Field(gt=0, le=1, description="share of the users in each member's sample")] = 0.7
    votes: Annotated[
        int, Field(ge=0, le=MAX_COUNT, description="items that a member votes for, per user; 0 only averages")
    ] = 1

    def skip_reason(self, recommender: Recommender, train: Interactions) -> str | None:
        limit = _compute_retention_limit(recommender, train)
        if recommender.predicts_ratings and self.members > limit:
            return f"bagging can average the ratings of at most members={limit} models of {recommender.name}"
        return None

    def fit_model(self, backbone: Backbone, train: Interactions, context: Context) -> Recommender:
        ensemble = VotingEnsemble(train, self.votes, predicts_ratings=backbone.model.predicts_ratings)
        retention_limit = _compute_retention_limit(backbone.model, train)
        for replica, is_drawn in enumerate(self.draw_samples(train, context.rng), 1):
            member = backbone.fit(train.filter_entries(is_drawn[train.users]), replica=replica)
            if replica <= retention_limit or ensemble.predicts_ratings:
                ensemble.add_member(member, is_drawn)
            else:
                ensemble.add_votes(member, is_drawn)
        return ensemble

    def draw_samples(self, train: Interactions, rng: np.random.Generator) -> Iterator[Array]:
        """Yield each member's mask of users: those with entries who were drawn least often so far."""
        draw_counts = np.where(train.user_counts > 0, 0, np.inf)
        sample_size = max(round(self.share * np.count_nonzero(train.user_counts)), 1)
        for _ in range(self.members):
            is_drawn = np.zeros(train.n_users, bool)
            is_drawn[np.lexsort((rng.random(train.n_users), draw_counts))[:sample_size]] = True
            draw_counts += is_drawn
            yield is_drawn


def _compute_retention_limit(model: Recommender, train: Interactions) -> int:
    return int(np.clip(_MAX_RETAINED_BYTES // max(model.memory_needed(train), 1), 1, _MAX_RETAINED_MEMBERS))


class VotingEnsemble(Recommender):
    """Scores an item by its votes, plus its mean score in the retained members, scaled to [0, 0.5]."""

    def __init__(self, train: Interactions, votes_per_user: int, *, predicts_ratings: bool) -> None:
        vars(self)["predicts_ratings"] = predicts_ratings
        self._rated_items = train.indptr, train.items
        self._votes_per_user = 0 if predicts_ratings else min(votes_per_user, train.n_items)
        self._fallback_scores = train.item_means if predicts_ratings else train.positives().item_counts
        self._members: list[tuple[Recommender, Array]] = []
        self._stored_votes: Profiles = sp.csr_array((train.n_users, train.n_items), dtype=np.int32)

    def add_member(self, member: Recommender, is_drawn: Array) -> None:
        """Retain `member`, which then scores and votes on demand for the users in the mask `is_drawn`."""
        self._members.append((member, is_drawn))

    def add_votes(self, member: Recommender, is_drawn: Array) -> None:
        """Store the votes of `member` for the users in the mask `is_drawn`, without retaining it."""
        users, shape = np.flatnonzero(is_drawn), self._stored_votes.shape
        pairs = []
        for block in iterate_row_blocks(len(users), shape[1], _SCORES_PER_BLOCK):
            _, rows, items = self._query_member(member, users[block])
            pairs.append(np.stack([users[block][rows], items]))
        voters, items = np.hstack(pairs).astype(np.int32)
        self._stored_votes = self._stored_votes + sp.csr_array((np.ones_like(items), (voters, items)), shape)

    def scores(self, users: Array) -> Array:
        vote_counts = self._stored_votes[users].toarray()
        scores, member_counts = np.zeros(vote_counts.shape), np.zeros(len(users))
        for member, is_drawn in self._members:
            if len(rows := np.flatnonzero(is_drawn[users])):
                member_scores, vote_rows, vote_items = self._query_member(member, users[rows])
                add_to_rows(scores, rows, member_scores)
                member_counts[rows] += 1
                vote_counts[rows[vote_rows], vote_items] += 1
        scores /= np.maximum(member_counts, 1)[:, None]
        scores[member_counts == 0] = self._fallback_scores
        if self._votes_per_user:
            scores -= scores.min(axis=1, keepdims=True)
            score_ranges = scores.max(axis=1, keepdims=True)
            scores /= np.where(score_ranges > 0, 2 * score_ranges, 1)
            scores += vote_counts
        return scores

    def _query_member(self, member: Recommender, users: Array) -> tuple[Array, Array, Array]:
        """Return the member's scores of `users`, and the rows and items of its votes."""
        scores = np.ascontiguousarray(member.scores(users.copy()), np.float64)
        # The kernels do not check bounds.
        if scores.shape != (shape := (len(users), len(self._fallback_scores))):
            raise ProtocolError(f"{member.name}.scores returned the shape {scores.shape} instead of {shape}.")
        return scores, *_find_votes(scores, users, *self._rated_items, self._votes_per_user)


@kernel
def _find_votes(
    scores: Array, users: Array, indptr: Array, rated_items: Array, votes_per_user: int
) -> tuple[Array, Array]:
    """Return the rows and columns of the unrated items that beat their row's best item without a vote."""
    rows, items = np.empty((2, len(users) * votes_per_user), np.int64)
    vote_count = 0
    for row, user in enumerate(users):
        candidates = scores[row].copy()
        candidates[rated_items[indptr[user] : indptr[user + 1]]] = -np.inf
        # A min-heap of the best items. Its root ends as the best item without a vote.
        heap, threshold = [(-np.inf, 0)] * (votes_per_user + 1), -np.inf
        for item, score in enumerate(candidates):
            if score > threshold:
                heapq.heapreplace(heap, (score, item))
                threshold = heap[0][0]
        for score, item in heap:
            if score > threshold:
                rows[vote_count], items[vote_count] = row, item
                vote_count += 1
    return rows[:vote_count], items[:vote_count]
