"""User representations: the embedding rows that form a user's vector p and an item's vector q."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from recbench import Array, Interactions
from recbench_builtin.numerics.embedding_rows import find_distinct, gather_rows
from recbench_builtin.numerics.pairs import IndexedPairs


@dataclass(frozen=True)
class UserRepresentation:
    """Defines p as the user's embedding, the normalised sum of their history's embeddings, or both added.

    The history is the set of items that the user rated. Its sum is divided by `length ** alpha`.
    """

    has_user_embedding: bool = True
    has_history: bool = False
    alpha: float = 0.5

    def get_layout(self, train: Interactions) -> dict[str, slice]:
        """Return the table's row ranges: `items`, then `users` and `history` if they are used."""
        users_end = train.n_items + train.n_users * self.has_user_embedding
        layout = {"items": slice(0, train.n_items)}
        if self.has_user_embedding:
            layout["users"] = slice(train.n_items, users_end)
        if self.has_history:
            layout["history"] = slice(users_end, users_end + train.n_items)
        return layout


class EmbeddingLookup:
    """The distinct table `rows` that a batch of users and items needs, and the indices that combine them.

    `items` has the same number of items for every user, in the layout (items per user, users), flattened.
    `excluded_items` has one item per user that is removed from their history, or -1 for none.
    """

    def __init__(
        self,
        representation: UserRepresentation,
        train: Interactions,
        users: Array,
        items: Array,
        excluded_items: Array,
        device: str,
    ) -> None:
        layout = representation.get_layout(train)
        row_groups, history_arrays = {"items": items}, {}
        if representation.has_user_embedding:
            row_groups["users"] = layout["users"].start + users
        if representation.has_history:
            distinct_users, bag_indices = np.unique(users, return_inverse=True)
            history_lengths = train.user_counts[distinct_users].astype(np.int64)
            bag_offsets = np.cumsum(history_lengths) - history_lengths
            entry_shifts = np.repeat(train.indptr[distinct_users] - bag_offsets, history_lengths)
            entries = np.arange(history_lengths.sum()) + entry_shifts
            row_groups["excluded"] = layout["history"].start + np.maximum(excluded_items, 0)
            row_groups["history"] = layout["history"].start + train.items[entries]
            lengths = np.maximum(history_lengths, 1).astype(np.float32)[bag_indices, None]
            normalizer = lengths ** np.float32(-representation.alpha)
            history_arrays = {
                "offsets": bag_offsets,
                "bag indices": bag_indices,
                "sum weights": normalizer,
                "excluded weights": normalizer * (excluded_items >= 0)[:, None],
            }
        rows, indices = find_distinct(np.concatenate(list(row_groups.values()), dtype=np.int64))
        self.rows = torch.from_numpy(rows).to(device)
        self._user_count = len(users)
        self._n_items = int(np.count_nonzero(rows < train.n_items))  # item rows come first
        group_sizes = [len(group) for group in row_groups.values()]
        index_groups = torch.from_numpy(indices).to(device).split(group_sizes)  # type: ignore[no-untyped-call]
        self._indices: dict[str, Tensor] = dict(zip(row_groups, index_groups, strict=True))
        self._history_tensors = {
            name: torch.from_numpy(values).to(device) for name, values in history_arrays.items()
        }

    def compute_vectors(self, embeddings: Tensor) -> tuple[Tensor, Tensor, IndexedPairs]:
        """Return p, q and their pairs. `embeddings` holds the table's values at `self.rows`."""
        history = self._history_tensors
        q, user_side = embeddings.split([self._n_items, len(embeddings) - self._n_items])  # type: ignore[no-untyped-call]
        indices = {name: group - self._n_items for name, group in self._indices.items() if name != "items"}
        items = self._indices["items"].view(-1, self._user_count)
        if not history:
            return user_side, q, IndexedPairs(indices["users"], items)
        history_indices = indices.pop("history")
        *user_embeddings, excluded = gather_rows(user_side, *indices.values())
        bag_sums = embedding_bag(history_indices, user_side, history["offsets"], mode="sum")
        (sums,) = gather_rows(bag_sums, history["bag indices"])
        p = sum(user_embeddings, history["sum weights"] * sums - history["excluded weights"] * excluded)
        return p, q, IndexedPairs(torch.arange(len(p), device=p.device), items)

    def count_occurrences(self, triple_count: int) -> Tensor:
        """Count the occurrences of each of `rows` in a batch of `triple_count` triples."""
        # With `keep_positive` the users are listed twice, and only the first copy counts.
        user_indices = [
            self._indices[name][:triple_count] for name in ("users", "excluded") if name in self._indices
        ]
        indices = torch.cat([self._indices["items"], *user_indices])
        ones = torch.ones(len(indices), device=indices.device)
        return torch.zeros(len(self.rows), device=indices.device).index_add_(0, indices, ones)
