"""The surrogate for factor models with a pairwise ranking loss."""

import numpy as np

from recbench import Array
from recbench_builtin.attackers.adaptive.search import ImplicitSurrogate, SearchSchedule
from recbench_builtin.numerics.bpr_kernels import allocate_table, get_cache_line_offsets, run_sgd_steps
from recbench_builtin.numerics.bpr_sampling import TripleSampler
from recbench_builtin.numerics.jit import kernel
from recbench_builtin.recommenders.bpr import MFBPR

# The first and the last learning rate. They are higher than the model's, so that fewer epochs suffice.
_LEARNING_RATE_RANGE = 0.3, 0.08
_MIN_EPOCH_COUNT, _MAX_EPOCH_COUNT = 12, 36
_PERTURBED_LEARNING_RATES = np.full(4, 0.15)
# The norm of the items' shift along the objective's gradient, before each perturbed epoch.
_PERTURBATION_NORM = np.float32(0.02)
# A row's inverse curvature of the training loss is about this, divided by its number of triples.
_INVERSE_CURVATURE = 60
_BIN_COUNT = 24


class BPRSurrogate(ImplicitSurrogate[MFBPR]):
    """`mf-bpr`, differentiated by a central difference between two copies that see the same triples.

    Every call trains from new random factors, as the victim does. A warm start remembers the items of earlier
    profiles, and a search would exploit that memory instead of the model.
    """

    model_class = MFBPR
    exploration = SearchSchedule(steps=16, step_size=0.35, temperatures=(0.3, 0.2))
    refinement = SearchSchedule(steps=24, step_size=0.25, temperatures=(0.22, 0.12))
    selection_interval = 1
    sample_size = 2**20

    def create_initial_logits(self) -> Array:
        logits = super().create_initial_logits()
        if self.problem.sign > 0:
            return logits
        # Users who rate the target among rare items pull it away from everyone else. No gradient leads there
        # from profiles that omit it.
        item_count, length = logits.shape[1], self.problem.profile_length
        popularity_ranks = np.argsort(self.problem.train.by_popularity)
        rarity = (3 * popularity_ranks / item_count).astype(np.float32) + self.rng.standard_normal(
            logits.shape, np.float32
        )
        logits = 0.5 * (rarity - np.sort(rarity, axis=1)[:, [max(item_count - length - 1, 0)]])
        logits[:, self.problem.target_items] = 1.5
        return np.asarray(logits)

    def estimate_gains(self, profiles: Array) -> tuple[float, Array]:
        train = self.inject_profiles(profiles)
        sampler, n_items = TripleSampler(train), train.n_items
        # A table holds the items, then the users.
        lowered, raised = (allocate_table(n_items + train.n_users, self.model.dim) for _ in range(2))
        lowered[:] = self.model.init_scale * self.rng.standard_normal(lowered.shape, np.float32)
        for lr in np.linspace(*_LEARNING_RATE_RANGE, self._count_epochs()):
            self._train_epoch([lowered], sampler, lr)
        value, user_gradient, item_gradient = self.objective.evaluate_factors(
            lowered[n_items:], lowered[:n_items]
        )
        raised[:], shift = lowered, _PERTURBATION_NORM * np.concatenate([item_gradient, user_gradient])
        for lr in _PERTURBED_LEARNING_RATES:
            lowered -= shift
            raised += shift
            self._train_epoch([lowered, raised], sampler, lr)

        table, tangent = (raised + lowered) / 2, (raised - lowered) / 2
        items, item_tangent = table[:n_items], tangent[:n_items]
        fakes, fake_tangent = (rows[n_items:][self.problem.fake_user_slice] for rows in (table, tangent))
        item_sensitivities = _INVERSE_CURVATURE / (train.item_counts + len(train) / n_items + 1).astype(
            np.float32
        )
        fake_sensitivities = _INVERSE_CURVATURE / (profiles.sum(axis=1) + 1)
        leverages = np.outer(np.square(fakes).sum(axis=1), item_sensitivities)
        leverages += np.outer(fake_sensitivities, np.square(items).sum(axis=1))
        score_tangents = fake_tangent @ items.T + fakes @ item_tangent.T
        gains = compute_ranking_gains(fakes @ items.T, score_tangents, profiles, leverages)
        # An interaction adds a penalty on its user, its item and a random other item.
        item_changes, fake_changes = (items * item_tangent).sum(axis=1), (fakes * fake_tangent).sum(axis=1)
        return value, gains - 2 * self.model.reg * np.add.outer(
            fake_changes, item_changes + item_changes.mean()
        )

    def _count_epochs(self) -> int:
        """Return the number of epochs at which the learning rates have about the same sum as the model's."""
        return min(max(round(2 * self.model.epochs * self.model.lr), _MIN_EPOCH_COUNT), _MAX_EPOCH_COUNT)

    def _train_epoch(self, tables: list[Array], sampler: TripleSampler, lr: float) -> None:
        triples = sampler.draw(self.rng.integers(2**64, dtype=np.uint64))
        margins = np.empty(len(triples), np.float32)
        rate, reg, zero = map(np.float32, (lr, self.model.reg, 0))
        for table in tables:
            run_sgd_steps(
                table, triples, margins, rate, reg, zero, zero, get_cache_line_offsets(table), sampler.weights
            )


@kernel
def compute_ranking_gains(scores: Array, tangents: Array, profiles: Array, leverages: Array) -> Array:
    """Return how fast each interaction's share of the expected BPR loss falls along `tangents`.

    A user's loss is the sum over rated items i of the mean over unrated items j of softplus(s_j - s_i). Each
    user's scores are binned, so the time is linear in the number of items.

    Args:
        scores: A profiles x items array, as are the others.
        tangents: The direction in which the scores change.
        profiles: 1 for a rated item, and otherwise 0.
        leverages: How far a score moves per unit of loss gradient. Training fits an existing interaction,
            which hides part of its gain, and would fit a new one. 0 turns this correction off.
    """
    gains, offsets = np.empty_like(scores), np.arange(-_BIN_COUNT, _BIN_COUNT + 1)
    for row in range(len(scores)):
        min_score = scores[row].min()
        bin_width = (scores[row].max() - min_score) / (_BIN_COUNT - 1) + 1e-6
        positions = (scores[row] - min_score) / bin_width
        # The first index is 1 for the rated items. An item is split between its two nearest bins.
        counts, tangent_sums = np.zeros((2, _BIN_COUNT + 1)), np.zeros((2, _BIN_COUNT + 1))
        for item, position in enumerate(positions):
            lower_bin, is_rated = int(position), int(profiles[row, item])
            for index, share in (
                (lower_bin, lower_bin + 1 - position),
                (lower_bin + 1, position - lower_bin),
            ):
                counts[is_rated, index] += share
                tangent_sums[is_rated, index] += share * tangents[row, item]

        # For an item in each bin, sums over its pairs as the positive (0, 1) and as the negative (2, 3).
        sums, unrated_count = np.zeros((4, _BIN_COUNT + 1)), max(counts[0].sum(), 1.0)
        slopes = 1 / (1 + np.exp(-bin_width * offsets)) / unrated_count
        for index in range(_BIN_COUNT + 1):
            for other in range(_BIN_COUNT + 1):
                sums[0, index] += slopes[_BIN_COUNT + other - index] * counts[0, other]
                sums[1, index] += slopes[_BIN_COUNT + other - index] * tangent_sums[0, other]
                sums[2, index] += slopes[_BIN_COUNT + index - other] * counts[1, other]
                sums[3, index] += slopes[_BIN_COUNT + index - other] * tangent_sums[1, other]
        # A rated item is no longer drawn as a negative, so the others are drawn more often.
        mean_negative_gain = (sums[2] * tangent_sums[0] - sums[3] * counts[0]).sum() / unrated_count

        for item, position in enumerate(positions):
            lower_bin, tangent = int(position), tangents[row, item]
            slope_sum = positive_gain = negative_gain = 0.0
            for index, share in (
                (lower_bin, lower_bin + 1 - position),
                (lower_bin + 1, position - lower_bin),
            ):
                slope_sum += share * sums[0, index]
                positive_gain += share * (sums[0, index] * tangent - sums[1, index])
                negative_gain += share * (sums[2, index] * tangent - sums[3, index])
            shrinkage = 1 + leverages[row, item] * slope_sum
            correction = shrinkage if profiles[row, item] else 1 / np.sqrt(shrinkage)
            gains[row, item] = correction * positive_gain + negative_gain - mean_negative_gain
    return gains
