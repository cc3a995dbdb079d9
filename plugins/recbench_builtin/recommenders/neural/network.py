"""A fitted neural ranker, which computes scores and their gradients."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbench import Array, Interactions
from recbench_builtin.numerics.pairs import Pairs
from recbench_builtin.recommenders.neural.interaction import InteractionFunction
from recbench_builtin.recommenders.neural.representation import EmbeddingLookup, UserRepresentation

_PAIRS_PER_LOOKUP = 4096
_MIN_USERS_PER_BLOCK = 32


@dataclass(frozen=True, eq=False)
class RankingNetwork:
    """The parameters of a neural ranker. They are arrays, so that pickles do not depend on the device.

    Attributes:
        table: All embeddings, in the layout of `representation`.
        weights: The weights of `interaction`, by name.
    """

    representation: UserRepresentation
    interaction: InteractionFunction
    train: Interactions
    table: Array
    weights: dict[str, Array]
    device: str

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_tensors"}

    def split_table(self) -> dict[str, Array]:
        """Return views of the item, user and history embeddings, by name."""
        return {name: self.table[rows] for name, rows in self.representation.get_layout(self.train).items()}

    def create_lookup(self, users: Array, items: Array, excluded_items: Array) -> EmbeddingLookup:
        """Create the `EmbeddingLookup` of a batch."""
        return EmbeddingLookup(self.representation, self.train, users, items, excluded_items, self.device)

    @torch.no_grad()
    def compute_scores(self, users: Array) -> Array:
        """Return the scores of `users` for all items, computed in blocks to bound memory."""
        table, weights = self._tensors
        n_items = self.train.n_items
        scores = torch.empty(len(users), n_items, device=self.device)
        if not len(users):
            return scores.cpu().numpy()
        lookup = self.create_lookup(users, users[:0], np.full(len(users), -1))
        user_vectors, _, indexed_pairs = lookup.compute_vectors(table[lookup.rows])
        p = user_vectors[indexed_pairs.users]
        users_per_block = max(_MIN_USERS_PER_BLOCK, self._pairs_per_block // n_items)
        items_per_block = math.ceil(self._pairs_per_block / min(users_per_block, len(users)))
        for first_user in range(0, len(users), users_per_block):
            for first_item in range(0, n_items, items_per_block):
                rows = slice(first_user, first_user + users_per_block)
                columns = slice(first_item, min(first_item + items_per_block, n_items))
                scores[rows, columns] = self.interaction(weights, p[rows], table[columns], Pairs())
        score_array = scores.cpu().numpy()
        if self.representation.has_history:  # a rated item is excluded from the history that scores it
            rated_rows, rated_items = self.train.binary[users].tocoo().coords
            score_array[rated_rows, rated_items] = self.compute_pair_scores(users[rated_rows], rated_items)
        return score_array

    @torch.no_grad()
    def compute_pair_scores(self, users: Array, items: Array) -> Array:
        """Return the score of each (user, item) pair."""
        table, weights = self._tensors
        scores = np.empty(len(users), np.float32)
        for pair_indices, lookup in self._iterate_lookups(users, items):
            batch_scores = self.interaction(weights, *lookup.compute_vectors(table[lookup.rows]))[0]
            scores[pair_indices] = batch_scores.cpu().numpy()
        return scores

    def compute_table_gradient(self, users: Array, items: Array, pair_weights: Array) -> Array:
        """Return the gradient of the pairs' scores, summed with `pair_weights`, with respect to `table`."""
        table, weights = self._tensors
        total = torch.zeros_like(table)
        for pair_indices, lookup in self._iterate_lookups(users, items):
            rows = table[lookup.rows].requires_grad_()
            grad_output = torch.tensor(pair_weights[pair_indices], dtype=torch.float32, device=self.device)
            batch_scores = self.interaction(weights, *lookup.compute_vectors(rows))[0]
            total[lookup.rows] += torch.autograd.grad(batch_scores, rows, grad_output)[0]
        return total.cpu().numpy()

    def _iterate_lookups(self, users: Array, items: Array) -> Iterator[tuple[Array, EmbeddingLookup]]:
        excluded_items = np.full(len(users), -1)
        if self.representation.has_history and len(users):
            excluded_items = np.where(self.train.binary[users, items] > 0, items, -1)
        user_order = np.argsort(users, kind="stable")  # so that a history is summed once
        for start in range(0, len(users), _PAIRS_PER_LOOKUP):
            pair_indices = user_order[start : start + _PAIRS_PER_LOOKUP]
            lookup = self.create_lookup(
                users[pair_indices], items[pair_indices], excluded_items[pair_indices]
            )
            yield pair_indices, lookup

    @property
    def _pairs_per_block(self) -> int:
        """The number of pairs that fits in a CPU cache, or in 512 MB of GPU memory."""
        floats_per_block = 2**18 if self.device == "cpu" else 2**27
        return max(floats_per_block // self.interaction.count_floats_per_pair(self.device), 1)

    @cached_property
    def _tensors(self) -> tuple[Tensor, dict[str, Tensor]]:
        weights = {name: self.to_tensor(values) for name, values in self.weights.items()}
        return self.to_tensor(self.table), weights

    def to_tensor(self, values: Array) -> Tensor:
        """Return a float32 copy of `values` on the network's device."""
        return torch.tensor(values, dtype=torch.float32, device=self.device)
