from collections import Counter

import numpy as np
import scipy.sparse as sp
from scipy.stats import chisquare

from recbench import Interactions
from recbench_builtin.numerics.bpr_sampling import TripleSampler


def create_interactions(is_rated):
    return Interactions.from_matrix(np.asarray(is_rated, dtype=float))


def draw_epochs(train, epoch_count):
    """Return an array of epochs x triples x (user, positive item, negative item)."""
    sampler = TripleSampler(train)
    seeds = np.random.default_rng(0).integers(2**64, size=epoch_count, dtype=np.uint64)
    return np.array([sampler.draw(seed) - [train.n_items, 0, 0] for seed in seeds])


def test_sampler_pairs_every_interaction_once_with_an_unrated_item():
    is_rated = np.random.default_rng(0).random((50, 30)) < np.linspace(0, 0.9, 50)[:, None]
    is_rated[7] = np.arange(30) != 11
    for epoch in draw_epochs(create_interactions(is_rated), 20):
        assert sorted(epoch[:, :2].tolist()) == np.argwhere(is_rated).tolist()
        assert not is_rated[epoch[:, 0], epoch[:, 2]].any()


def test_sampler_skips_users_who_rated_all_or_no_items():
    assert (
        draw_epochs(create_interactions([[1, 1, 1], [0, 0, 0], [1, 0, 1]]), 5)[..., [0, 2]].tolist()
        == [[[2, 1]] * 2] * 5
    )


def test_negatives_are_uniform_and_independent():
    train = create_interactions([[1, 1, 0, 0, 0, 0, 1], [0, 1, 0, 0, 0, 0, 1]])
    pairs = Counter(
        tuple(negative for user, _, negative in sorted(epoch) if user == 1)
        for epoch in draw_epochs(train, 5000).tolist()
    )
    assert set(pairs) == {(first, second) for first in (0, 2, 3, 4, 5) for second in (0, 2, 3, 4, 5)}
    assert chisquare(list(pairs.values())).pvalue > 0.001


def test_shuffle_is_uniform_over_permutations():
    orders = Counter(
        map(tuple, draw_epochs(create_interactions([[1, 1, 0, 0], [0, 0, 1, 1]]), 5000)[..., 1].tolist())
    )
    assert len(orders) == 24
    assert chisquare(list(orders.values())).pvalue > 0.001


def test_appended_users_change_no_negative_and_displace_few_triples():
    train = create_interactions(np.random.default_rng(0).random((200, 60)) < 0.3)
    extended = train.append_users(train.matrix[:10])
    (before,), (after,) = draw_epochs(train, 1), draw_epochs(extended, 1)
    is_real = after[:, 0] < train.n_users
    assert sorted(after[is_real].tolist()) == sorted(before.tolist())
    assert (after[: len(before)] != before).any(axis=1).sum() <= len(extended) - len(train)
    assert chisquare([part.sum() for part in np.array_split(~is_real, 5)]).pvalue > 0.001


def test_sampler_handles_matrix_too_large_to_densify():
    size = 300_000
    train = Interactions.from_matrix(sp.eye_array(size))
    (epoch,) = draw_epochs(train, 1)
    assert np.array_equal(np.sort(epoch[:, 0]), np.arange(size))
    assert (epoch[:, 0] == epoch[:, 1]).all()
    assert (epoch[:, 1] != epoch[:, 2]).all()
    assert chisquare(np.bincount(epoch[:, 2] // 3000)).pvalue > 0.001
