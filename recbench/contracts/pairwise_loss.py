"""The training loss that a defence can give to a model which is trained on BPR triples."""

from collections.abc import Callable
from dataclasses import dataclass

from recbench.data import Array


@dataclass(frozen=True, eq=False)
class TripleBatch:
    """The (user, rated item, unrated item) triples of one training step, or a random part of them.

    Every array has a row for each triple.

    Attributes:
        users: The user indices.
        user_vectors: The users' float32 embeddings. A graph model passes its propagated embeddings.
        positive_vectors: The embeddings of the rated items.
        negative_vectors: The embeddings of the unrated items.
        progress: The share of the training epochs that are complete, from 0 to below 1.
    """

    users: Array
    user_vectors: Array
    positive_vectors: Array
    negative_vectors: Array
    progress: float


# Returns the gradients of the batch's summed loss for the user, the positive and the negative vectors, with
# their shapes. The model adds its own penalty, and applies sample weights and its optimiser.
type PairwiseLoss = Callable[[TripleBatch], tuple[Array, Array, Array]]
