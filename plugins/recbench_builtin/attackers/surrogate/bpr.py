"""The BPR surrogate of the attacks that select fillers by their scores in a trained model."""

import math

import numpy as np
import scipy.sparse as sp

from recbench import Array, Interactions, Profiles
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem, binarize_profiles
from recbench_builtin.numerics.adam import Adam
from recbench_builtin.numerics.bpr_sampling import TripleSampler
from recbench_builtin.recommenders.lightgcn import InteractionGraph

# The dimension, initialisation and batch size of FEOAttack's surrogates.
DIM = 64
_INITIAL_STD = 0.1
_BATCH_SIZE = 16_384
# An attack loss scores every item for at most this many users at a time.
MAX_SCORED_USERS = 2048


class PairwiseFactorModel:
    """LightGCN, or with 0 layers matrix factorisation, trained by Adam on the BPR loss.

    A table has one row per item, then per real user, then per fake profile.

    Args:
        problem: The reduced task.
        profiles: The fake profiles to train on. Their ratings are ignored.
        reg: The weight of the squared norms of a triple's embeddings.
        rng: Draws the initial table and the triples.
        layer_count: The number of graph convolution layers.

    Attributes:
        optimizer: Holds the trained table.
        graph: Propagates a table over the real and fake interactions.
    """

    def __init__(
        self,
        problem: SurrogateProblem,
        profiles: Profiles,
        reg: float,
        rng: np.random.Generator,
        layer_count: int = 0,
    ) -> None:
        self._train, self._reg, self._rng, self._layer_count = problem.train, reg, rng, layer_count
        row_count = self._train.n_items + self._train.n_users + profiles.shape[0]
        self.optimizer = Adam(_INITIAL_STD * rng.standard_normal((row_count, DIM), np.float32))
        self.set_profiles(profiles)

    def set_profiles(self, profiles: Profiles) -> None:
        """Replace the fake profiles by equally many others. The table is unchanged."""
        matrix = sp.vstack([self._train.binary, binarize_profiles(profiles)], format="csr")
        interactions = Interactions.from_matrix(matrix)
        self.graph = InteractionGraph(interactions, self._layer_count)
        self._sampler = TripleSampler(interactions)

    def train_epochs(self, epoch_count: int, lr: float) -> None:
        """Take one Adam step per batch, for `epoch_count` passes over the interactions."""
        if not len(self._sampler):
            return
        for _ in range(epoch_count):
            triples = self._sampler.draw(self._rng.integers(2**64, dtype=np.uint64))
            for batch in np.array_split(triples, math.ceil(len(triples) / _BATCH_SIZE)):
                # The graph's penalty is half the squared norm.
                gradient, _ = self.graph.compute_bpr_gradient(self.optimizer.table, batch, 2 * self._reg)
                self.optimizer.step(gradient, lr)

    def compute_factors(self, table: Array | None = None) -> list[Array]:
        """Return the item, real user and fake user factors of `table`, by default of the trained one."""
        factors = self.graph.propagate_embeddings(self.optimizer.table if table is None else table)
        return np.split(factors, [self._train.n_items, self._train.n_items + self._train.n_users])


def score_unrated_items(
    problem: SurrogateProblem, users: Array, user_factors: Array, item_factors: Array
) -> Array:
    """Return the scores of `users`, which index `user_factors`, with -inf for the items that they rated."""
    scores = user_factors[users] @ item_factors.T
    scores[problem.get_rated_mask(users)] = -np.inf
    return np.asarray(scores)


def compute_cutoff_scores(problem: SurrogateProblem, scores: Array) -> Array:
    """Return the `problem.cutoff`-th highest score of every row, as a column."""
    rank = min(problem.cutoff, scores.shape[1])
    return np.partition(scores, -rank, axis=1)[:, [-rank]]


def split_into_groups(problem: SurrogateProblem, group_size: int) -> list[Array]:
    """Return the profile indices in consecutive groups of `group_size`. The last may be smaller."""
    return np.split(np.arange(problem.profile_count), range(group_size, problem.profile_count, group_size))
