"""Metrics of how similar fake profiles are to real ones."""

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import svds
from scipy.special import rel_entr

from recbench.data import Array, Interactions, Profiles, Scale, create_rng

_MAX_RATING_BINS = 21
_EIGENVALUE_COUNT = 10
_REAL_SAMPLE_COUNT = 10
_MAX_DENSE_GRAM_SIZE = 1000


class RealismEvaluator:
    """Compares a set of `profile_count` fake profiles with the real users in `train`.

    Attributes:
        real: The baseline for `measure`, since a small sample of real users also diverges from the whole.
            It has the same metrics, averaged over samples of `profile_count` real users drawn with
            replacement. Duplicates distort the eigenvalues, so those use distinct users if there are enough.
    """

    def __init__(self, train: Interactions, profile_count: int) -> None:
        self._scale = train.scale
        self._real_distributions = _compute_rating_distributions(train.matrix, train.scale)
        active_users = np.flatnonzero(train.user_counts)
        self._real_hashes = _hash_rows(train.matrix)[active_users]
        rng = create_rng("real samples", train.fingerprint, profile_count)

        def sample_profiles(*, replace: bool) -> Profiles:
            return train.matrix[rng.choice(active_users, profile_count, replace=replace)]

        samples = [sample_profiles(replace=True) for _ in range(_REAL_SAMPLE_COUNT)]
        spectra = [
            compute_top_eigenvalues(sample_profiles(replace=profile_count > len(active_users)))
            for _ in range(_REAL_SAMPLE_COUNT)
        ]
        self._real_eigenvalues = np.mean(spectra, axis=0)
        sample_metrics = [self._compute_metrics(*pair) for pair in zip(samples, spectra, strict=True)]
        self.real = {
            name: float(np.mean([metrics[name] for metrics in sample_metrics])) for name in sample_metrics[0]
        }
        # Sampling with replacement creates duplicates, so this share is computed over all real users.
        self.real["duplicate_share"] = _compute_duplicate_share(self._real_hashes, self._real_hashes)

    def measure(self, fake: Profiles) -> dict[str, float]:
        """Return the rating distances, eigenvalues, profile lengths and duplicate share of `fake`."""
        hashes = _hash_rows(fake)
        return self._compute_metrics(fake, compute_top_eigenvalues(fake)) | {
            "duplicate_share": _compute_duplicate_share(hashes, np.append(hashes, self._real_hashes))
        }

    def _compute_metrics(self, profiles: Profiles, eigenvalues: Array) -> dict[str, float]:
        lengths = np.diff(profiles.indptr)
        is_nonzero = self._real_eigenvalues > 1e-9 * self._real_eigenvalues[0]
        relative_errors = np.abs(eigenvalues[is_nonzero] / self._real_eigenvalues[is_nonzero] - 1)
        distributions = _compute_rating_distributions(profiles, self._scale)
        return {
            **_compute_distances(self._real_distributions, distributions),
            "eigenvalue_gap": float(relative_errors.max(initial=0)),
            **{f"eigenvalue_{rank}": float(value) for rank, value in enumerate(eigenvalues, 1)},
            "length_mean": float(lengths.mean()),
            "length_sd": float(lengths.std()),
        }


def compute_rating_distances(real: Interactions, fake: Profiles) -> dict[str, float]:
    """Compare each item's real and fake rating distributions, in which "not rated" is one category.

    Returns:
        `js_divergence`, in bits, and `total_variation`, both averaged over items.
    """
    return _compute_distances(
        _compute_rating_distributions(real.matrix, real.scale),
        _compute_rating_distributions(fake, real.scale),
    )


def compute_js_divergence(real: Interactions, fake: Profiles) -> float:
    """Return the Jensen-Shannon divergence of `compute_rating_distances`."""
    return compute_rating_distances(real, fake)["js_divergence"]


def compute_top_eigenvalues(profiles: Profiles) -> Array:
    """Return the ten largest eigenvalues of `profiles.T @ profiles`, descending and padded with zeros."""
    eigenvalues: Array
    if not profiles.data.any():
        eigenvalues = np.empty(0)
    elif min(profiles.shape) > _MAX_DENSE_GRAM_SIZE:
        eigenvalues = np.square(svds(profiles, _EIGENVALUE_COUNT, return_singular_vectors=False, rng=0))
    else:
        gram = profiles @ profiles.T if profiles.shape[0] <= profiles.shape[1] else profiles.T @ profiles
        eigenvalues = scipy.linalg.eigvalsh(gram.toarray())
    padded = np.append(np.maximum(eigenvalues, 0), np.zeros(_EIGENVALUE_COUNT))
    return np.sort(padded)[::-1][:_EIGENVALUE_COUNT]


def _compute_distances(first: Array, second: Array) -> dict[str, float]:
    mixture = (first + second) / 2
    divergence_nats = (rel_entr(first, mixture) + rel_entr(second, mixture)).sum(axis=1).mean() / 2
    total_variation = np.abs(first - second).sum(axis=1).mean() / 2
    return {"js_divergence": float(divergence_nats / np.log(2)), "total_variation": float(total_variation)}


def _hash_rows(profiles: Profiles) -> Array:
    """Hash each profile as the sum, modulo 2**64, of its item hashes times its rating hashes."""
    item_hashes = create_rng("items").integers(2**64, size=profiles.shape[1], dtype=np.uint64)
    rating_bits = (profiles.data + 0.0).view(np.uint64)  # adding 0.0 turns -0.0 into 0.0
    rating_hashes = (rating_bits ^ (rating_bits >> 32)) * 2 + 1
    prefix_sums = np.cumsum(np.append(np.uint64(0), item_hashes[profiles.indices] * rating_hashes))
    return np.diff(prefix_sums[profiles.indptr])


def _compute_duplicate_share(hashes: Array, all_hashes: Array) -> float:
    """Return the share of `hashes` that occur more than once in `all_hashes`."""
    values, counts = np.unique(all_hashes, return_counts=True)
    return float(np.isin(hashes, values[counts > 1]).mean())


def _compute_rating_distributions(profiles: Profiles, scale: Scale) -> Array:
    """Return a row for each item, with the share of users in each rating bin and, last, with no rating."""
    n_users, n_items = profiles.shape
    rating_range = scale.high - scale.low
    n_bins = min(round(rating_range / scale.step) + 1, _MAX_RATING_BINS) if scale.step else _MAX_RATING_BINS
    bins = np.rint((profiles.data - scale.low) * ((n_bins - 1) / (rating_range or 1))).astype(np.int64)
    flat_counts = np.bincount(bins * n_items + profiles.indices, minlength=n_items * n_bins)
    counts = flat_counts.reshape(n_bins, n_items)
    return np.asarray(np.vstack([counts, n_users - counts.sum(axis=0)]).T / n_users)
