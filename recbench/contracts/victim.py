"""The model evaluator that intents use: validated scores, ranks and accuracy for real users."""

from collections.abc import Iterable, Iterator

import numpy as np

from recbench.contracts.recommender import Recommender
from recbench.data import Array, Split
from recbench.errors import ProtocolError
from recbench.metrics.ranking import compute_accuracy, compute_ranks
from recbench.metrics.rating import compute_rating_errors

# The number of scores to request from the model in one call.
_SCORES_PER_BLOCK = 2**21
# If the users x items matrix has at most this many scores, it is cached between calls of `ranks`.
_MAX_CACHED_SCORES = 2**25
_MIN_USERS_PER_BLOCK = 64
_PAIRS_PER_BLOCK = 2**16
# `score_factors` is compared with `scores` on this many users, to this share of their largest score.
_VERIFIED_USER_COUNT, _FACTOR_TOLERANCE = 4, 1e-3


class Victim:
    """An evaluator of one fitted model. It gives access to the model's scores, ranks and accuracy.

    It evaluates real users only, even if the model was trained on fake users too. `users` and `items` are 1-D
    integer arrays of indices, in any order and possibly with duplicates. Scores are new arrays that the
    caller may modify: float32 if the model returns that, and otherwise float64. Ranks are cached, so create a
    new evaluator after training the model further.

    Every method raises ProtocolError if a user index is outside [0, `train.n_users`), or if the model returns
    NaN or an array of the wrong shape.

    Attributes:
        split: The real users' read-only `train`, `test` and `target` sets. In an oracle, `test` is empty
            unless the intent declares `reads_test`.
        train: `split.train`.
        users: The ascending indices of the users to evaluate: all real users or, on large data, a sample.
            An intent that averages over users should use these. `split.test` holds their entries only.
    """

    def __init__(self, model: Recommender, split: Split) -> None:
        self._model = model
        self.split = split
        self.train = split.train
        self.users = np.arange(self.train.n_users) if split.evaluated_users is None else split.evaluated_users
        self._caches_scores = len(self.users) * self.train.n_items <= _MAX_CACHED_SCORES
        self._candidate_cache: dict[int, Array] = {}
        self._test_ranks: tuple[Array, Array] | None = None

    @property
    def predicts_ratings(self) -> bool:
        """Whether the model's scores are predicted ratings."""
        return self._model.predicts_ratings

    def scores(self, users: Array) -> Array:
        """Return the scores of all items, with shape (`len(users)`, n_items). Higher is better."""
        users = self._validate_users(users)
        return self._validate_scores(self._model.scores(users.copy()), (len(users), self.train.n_items))

    def candidates(self, users: Array) -> Array:
        """Return `scores(users)` with NaN for the items that each user rated in `train`."""
        scores = self.scores(users)
        rated = self.train.matrix[np.asarray(users)]
        scores[np.repeat(np.arange(len(scores)), np.diff(rated.indptr)), rated.indices] = np.nan
        return scores

    def pair_scores(self, users: Array, items: Array) -> Array:
        """Return the score of every pair (`users[n]`, `items[n]`), always as float64."""
        users, items = self._validate_users(users), np.asarray(items)
        result = np.empty(len(users))
        if "pair-scores" in self._model.capabilities():
            for start in range(0, len(users), _PAIRS_PER_BLOCK):
                pairs = slice(start, start + _PAIRS_PER_BLOCK)
                scores = self._model.pair_scores(users[pairs].copy(), items[pairs].copy())
                result[pairs] = self._validate_scores(scores, users[pairs].shape)
        else:
            for block_users, pair_indices, rows in self._iterate_blocks(users):
                result[pair_indices] = self.scores(block_users)[rows, items[pair_indices]]
        return result

    def ranks(self, users: Array, items: Array) -> Array:
        """Rank `items[n]` among all the items that `users[n]` has not rated in `train`.

        Returns:
            An int64 array of shape (`len(users)`,). The best rank is 1. Tied items all get the worst rank of
            the tie.

        Raises:
            ProtocolError: If a pair is in `train`.
        """
        users, items = self._validate_users(users), np.asarray(items)
        if self._test_ranks is None and not self._caches_scores:
            test = self.split.test.positives()
            # The scores are too large to cache, so rank the test set in the same pass.
            if self._should_score_all_users(users) and self._should_score_all_users(test.users):
                ranks = self._compute_ranks(np.append(test.users, users), np.append(test.items, items))
                self._test_ranks = test.users, ranks[: len(test)]
                return ranks[len(test) :]
        return self._compute_ranks(users, items)

    @property
    def test_ranks(self) -> tuple[Array, Array]:
        """The users and the `ranks` of the entries of `split.test.positives()`. Do not modify the arrays."""
        if self._test_ranks is None:
            test = self.split.test.positives()
            self._test_ranks = test.users, self._compute_ranks(self._validate_users(test.users), test.items)
        return self._test_ranks

    def accuracy(self, ks: Iterable[int] = (10,), negatives: Array | None = None) -> dict[str, float]:
        """Compute the model's accuracy on `split.test`.

        Args:
            ks: The cut-offs of the ranking metrics.
            negatives: Item indices of shape (n_users, sample size), padded with -1. If set, a user's test
                items are ranked among themselves and that user's row, instead of among all unrated items.

        Returns:
            "hr@k", "ndcg@k", "mrr@k" and "recall@k" for every k, averaged over the users with test items;
            also "mae" and "rmse" if the model predicts ratings.
        """
        users, ranks = self.test_ranks if negatives is None else self._compute_sampled_ranks(negatives)
        metrics = compute_accuracy(users, ranks, ks)
        if self.predicts_ratings:
            test = self.split.test
            metrics |= compute_rating_errors(self.pair_scores(test.users, test.items), test.ratings)
        return metrics

    def _compute_ranks(self, users: Array, items: Array) -> Array:
        ranks = None if self._caches_scores or not len(users) else self._compute_factor_ranks(users, items)
        if ranks is None:
            ranks = np.empty(len(users), dtype=np.int64)
            for block_users, pair_indices, rows in self._iterate_blocks(users):
                candidates = self._get_cached_candidates(block_users)
                ranks[pair_indices] = compute_ranks(candidates, rows, candidates[rows, items[pair_indices]])
        if not ranks.all():  # a NaN score gets rank 0
            index = ranks.argmin()
            raise ProtocolError(
                f"Item {items[index]} has no rank for user {users[index]}, who rated it in the training "
                "data. Exclude train.raters_of(item) from users."
            )
        return ranks

    def _compute_factor_ranks(self, users: Array, items: Array) -> Array | None:
        """Rank with the model's `score_factors`. Return None if it has none, or a score may not be finite."""
        distinct_users, rows = np.unique(users, return_inverse=True)
        if (factors := self._model.score_factors(distinct_users.copy())) is None:
            return None
        dtype = np.dtype("float32" if np.result_type(*factors) == np.float32 else "float64")
        user_factors, item_factors = (np.ascontiguousarray(table, dtype) for table in factors)
        dim = item_factors.shape[-1]
        if (user_factors.shape, item_factors.shape) != (
            (len(distinct_users), dim),
            (self.train.n_items, dim),
        ):
            raise ProtocolError(
                f"{self._model.name} returned score_factors of shapes {user_factors.shape} and "
                f"{item_factors.shape}, for {len(distinct_users)} users and {self.train.n_items} items."
            )
        max_score = dim * float(np.abs(user_factors).max()) * float(np.abs(item_factors).max())
        if not max_score < float(np.finfo(dtype).max):
            return None
        expected = self.scores(distinct_users[:_VERIFIED_USER_COUNT])
        actual = np.dot(user_factors[:_VERIFIED_USER_COUNT], item_factors.T)
        if not np.allclose(actual, expected, rtol=0, atol=_FACTOR_TOLERANCE * np.abs(actual).max()):
            raise ProtocolError(f"The product of {self._model.name}'s score_factors differs from its scores.")

        from recbench.metrics.factor_ranking import compute_factor_ranks  # small data needs no Numba

        order, ranks = np.argsort(rows, kind="stable"), np.empty(len(users), dtype=np.int64)
        # Indexing validates `items` and resolves negative indices, as it does for whole rows of scores.
        sorted_items = np.arange(self.train.n_items)[items[order]]
        rated = self.train.matrix[distinct_users]
        ranks[order] = compute_factor_ranks(user_factors, item_factors, rated, rows[order], sorted_items)
        return ranks

    def _compute_sampled_ranks(self, negatives: Array) -> tuple[Array, Array]:
        test = self.split.test.positives()
        negative_users, negative_columns = np.nonzero((negatives >= 0) & (test.user_counts > 0)[:, None])
        negative_items = negatives[negative_users, negative_columns]
        scores = self.pair_scores(
            np.append(test.users, negative_users), np.append(test.items, negative_items)
        )
        # A user's row holds the scores of the negatives, and then those of the user's test items.
        candidates = np.full((test.n_users, negatives.shape[1] + test.user_counts.max()), np.nan)
        candidates[negative_users, negative_columns] = scores[len(test) :]
        test_columns = negatives.shape[1] + np.arange(len(test)) - test.indptr[test.users]
        candidates[test.users, test_columns] = scores[: len(test)]
        return test.users, compute_ranks(candidates, test.users, scores[: len(test)])

    def _iterate_blocks(self, users: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Yield (block_users, pair_indices, rows), such that `users[pair_indices] == block_users[rows]`."""
        scored_users = self.users if self._should_score_all_users(users) else np.unique(users)
        order = np.argsort(users, kind="stable")
        positions = np.searchsorted(scored_users, users[order])
        block_size = max(_MIN_USERS_PER_BLOCK, _SCORES_PER_BLOCK // self.train.n_items)
        for start in range(0, len(scored_users), block_size):
            pairs = slice(*np.searchsorted(positions, [start, start + block_size]))
            yield scored_users[start : start + block_size], order[pairs], positions[pairs] - start

    def _should_score_all_users(self, users: Array) -> bool:
        """Return True if `users` is over 25% of `self.users`. Fixed blocks then allow score caching."""
        is_requested = np.bincount(users, minlength=self.train.n_users) > 0
        requested_count = np.count_nonzero(is_requested)
        return bool(np.count_nonzero(is_requested[self.users]) == requested_count > len(self.users) / 4)

    def _get_cached_candidates(self, block_users: Array) -> Array:
        if not self._caches_scores:
            return self.candidates(block_users)
        # The key is the whole block, because the rounding of a matrix product depends on the other rows.
        key = hash(block_users.tobytes())
        if key not in self._candidate_cache:
            if sum(block.size for block in self._candidate_cache.values()) > _MAX_CACHED_SCORES:
                self._candidate_cache.clear()
            self._candidate_cache[key] = self.candidates(block_users)
        return self._candidate_cache[key]

    def _validate_users(self, users: Array) -> Array:
        users = np.asarray(users, dtype=np.int64)
        if len(users) and not 0 <= users.min() <= users.max() < self.train.n_users:
            invalid_index = users.min() if users.min() < 0 else users.max()
            raise ProtocolError(
                f"users must be in [0, {self.train.n_users}); got {invalid_index}. "
                "Only real users can be evaluated."
            )
        return users

    def _validate_scores(self, scores: Array, shape: tuple[int, ...]) -> Array:
        """Return a floating-point copy of `scores`, so that the model and the caller share no memory."""
        scores = np.asarray(scores)
        if scores.shape != shape:
            raise ProtocolError(f"{self._model.name} returned scores of shape {scores.shape}, not {shape}.")
        scores = scores.astype(np.float32 if scores.dtype == np.float32 else np.float64, order="C")
        if np.isnan(scores.max(initial=0)):
            raise ProtocolError(f"{self._model.name} returned NaN scores.")
        return scores
