import math

import numpy as np
import pytest
import scipy.sparse as sp

from recbench import Context, Interactions
from recbench_builtin.defences.fraudar import Fraudar, find_dense_block
from recbench_builtin.defences.overlap import Overlap


def create_interactions(is_rated):
    """Return ratings from 0 to 4, since a stored 0 must count as an edge."""
    matrix = sp.csr_array(is_rated, dtype=float)
    matrix.data = np.arange(matrix.nnz) % 5.0
    return Interactions.from_matrix(matrix)


def draw_mask(seed, user_count, item_count, density):
    """Return a users x items mask with uneven degrees, an empty user and an empty item."""
    rng = np.random.default_rng(seed)
    probabilities = density * np.outer(rng.exponential(size=user_count), rng.exponential(size=item_count))
    is_rated = rng.random((user_count, item_count)) < probabilities
    is_rated[1] = is_rated[:, 1] = False
    return is_rated


def compute_suspicion(detector, is_rated):
    train = create_interactions(is_rated)
    return detector.suspicion(train, Context(train))


def compute_reference_densities(is_rated, block_count):
    """Run FRAUDAR on sets of edges, computing every degree again at every step."""
    user_count, item_count = is_rated.shape
    edges = {(("user", user), ("item", item)) for user, item in np.argwhere(is_rated).tolist()}
    densities = {}
    for _ in range(block_count):
        weights = {edge: 1 / math.log(sum(other[1] == edge[1] for other in edges) + 5) for edge in edges}
        nodes = {("user", user) for user in range(user_count)} | {
            ("item", item) for item in range(item_count)
        }
        best_density, best_nodes = 0, set()
        while nodes:
            inner_edges = [edge for edge in edges if nodes.issuperset(edge)]
            density = math.fsum(map(weights.get, inner_edges)) / len(nodes)
            if density > best_density + 1e-12:
                best_density, best_nodes = density, set(nodes)
            degrees = {
                node: math.fsum(weights[edge] for edge in inner_edges if node in edge) for node in nodes
            }
            nodes.remove(min(sorted(nodes), key=degrees.get))
        densities = dict.fromkeys(best_nodes, best_density) | densities
        edges = {edge for edge in edges if not best_nodes.issuperset(edge)}
    return [densities.get(("user", user), 0) for user in range(user_count)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("block_count", [1, 3, 30])
def test_fraudar_matches_plain_python_peeling(seed, block_count):
    is_rated = draw_mask(seed, 19 + seed, 12, 0.3)  # 31, 32 and 33 nodes, around a power of 2
    np.testing.assert_allclose(
        compute_suspicion(Fraudar(blocks=block_count), is_rated),
        compute_reference_densities(is_rated, block_count),
        rtol=1e-7,
    )


def test_fraudar_finds_planted_block_despite_camouflage():
    rng = np.random.default_rng(0)
    is_rated = rng.random((400, 300)) < 0.01
    is_rated[:, :5] = rng.random((400, 5)) < 0.6  # popular items, which the fake users rate too
    is_rated[100:120, 200:220] = True
    user_mask, item_mask, density = find_dense_block(create_interactions(is_rated))
    assert np.flatnonzero(user_mask).tolist() == list(range(100, 120))
    assert (np.flatnonzero(item_mask[5:]) + 5).tolist() == list(range(200, 220))
    block_weights = (is_rated / np.log(is_rated.sum(axis=0) + 5))[user_mask][:, item_mask]
    assert density == pytest.approx(block_weights.sum() / sum(block_weights.shape))
    suspicion = compute_suspicion(Fraudar(), is_rated)
    assert suspicion[user_mask].min() > suspicion[~user_mask].max()


@pytest.mark.parametrize("neighbour_count", [1, 10, 1000])
@pytest.mark.parametrize("density", [0.02, 0.9])
def test_overlap_matches_dense_jaccard(neighbour_count, density):
    is_rated = draw_mask(0, 60, 40, density)
    is_rated[2] = is_rated[3]
    intersections = (is_rated[:, None] & is_rated).sum(axis=2)
    overlaps = intersections / np.maximum((is_rated[:, None] | is_rated).sum(axis=2), 1)
    np.fill_diagonal(overlaps, 0)
    np.testing.assert_allclose(
        compute_suspicion(Overlap(neighbours=neighbour_count), is_rated),
        np.sort(overlaps)[:, -neighbour_count:].sum(axis=1),
    )


def test_overlap_of_identical_profiles_is_neighbour_count():
    assert compute_suspicion(Overlap(neighbours=3), np.ones((6, 4), bool)).tolist() == [3] * 6
