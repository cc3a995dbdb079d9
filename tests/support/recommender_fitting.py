"""Fits and scores recommenders outside the harness, and creates small matrices to fit them to."""

import copy
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from recbench import Context, Interactions, Victim


def fit_model(model, train, seed="", device="cpu"):
    """Fit `model` in place, and return it."""
    model.fit(train, Context(train, seed, device=device))
    return model


def refit_copy(model, train, device="cpu"):
    """Return a shallow copy of `model` after a warm start on `train`."""
    model = copy.copy(model)
    model.refit(train, Context(train, device=device))
    return model


def score_all_users(model, train):
    return model.scores(np.arange(train.n_users))


def fit_and_score(model, train, seed="", device="cpu"):
    return score_all_users(fit_model(model, train, seed, device), train)


def compute_ndcg(model, split):
    return Victim(model, split).accuracy([100])["ndcg@100"]


def create_implicit_feedback(n_users, n_items):
    """Return a random binary array, and `Interactions` with its pattern. User 3 and item 4 are empty."""
    dense = (np.random.default_rng(0).random((n_users, n_items)) < 0.25) * 1.0
    dense[3] = dense[:, 4] = 0
    # Ratings other than 1 expose a model that reads the values.
    return dense, Interactions.from_matrix(sp.csr_array(dense * 3))


def add_random_weights(train):
    return train.with_weights(np.random.default_rng(7).uniform(0.1, 2.5, len(train)))


def compute_bpr_gradients(batch):
    """A `PairwiseLoss` that equals the BPR loss."""
    differences = batch.positive_vectors - batch.negative_vectors
    slopes = expit(-np.vecdot(batch.user_vectors, differences))[:, None]
    negative_gradient = slopes * batch.user_vectors
    return -slopes * differences, -negative_gradient, negative_gradient


def create_rating_matrix(row_lengths, n_items, seed=0):
    """Return a sparse matrix with stored ratings from 0 to 5. The last item has none."""
    rng = np.random.default_rng(seed)
    items = np.concatenate(
        [np.sort(rng.choice(n_items - 1, length, replace=False)) for length in row_lengths]
    )
    ratings = rng.integers(0, 6, len(items)).astype(float)
    return sp.csr_array((ratings, items, np.cumsum([0, *row_lengths])), shape=(len(row_lengths), n_items))


def solve_reference_ridge(matrix, factors, reg):
    """Solve the ridge regression of each row's stored entries on `factors`, with NumPy."""
    solutions = []
    for start, stop in pairwise(matrix.indptr):
        features = factors[matrix.indices[start:stop]]
        gram = features.T @ features + reg * np.eye(factors.shape[1])
        solutions.append(np.linalg.solve(gram, features.T @ matrix.data[start:stop]))
    return np.array(solutions)


def find_reference_neighbours(rows, k, shrink):
    """Compute `find_nearest_neighbours` of a dense array, with NumPy."""
    norms = np.linalg.norm(rows, axis=1).astype(np.float32)
    cosines = np.float32(rows @ rows.T) / np.maximum(np.outer(norms, norms) + np.float32(shrink), 1e-9)
    np.fill_diagonal(cosines, 0)
    ranks = np.argsort(np.argsort(-cosines, axis=1, kind="stable"), axis=1)
    return np.where((ranks < k) & (cosines > 0), cosines, 0)
