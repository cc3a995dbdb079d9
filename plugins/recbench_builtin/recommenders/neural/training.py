"""Mini-batch Adagrad on the summed BPR loss, optionally with adversarial perturbations of the embeddings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, softplus

from recbench import Array
from recbench_builtin.numerics.bpr_sampling import TripleSampler
from recbench_builtin.numerics.bpr_trainer import ADAGRAD_INITIAL_ACCUMULATOR
from recbench_builtin.numerics.embedding_rows import IndexedTriples, apply_adagrad_step
from recbench_builtin.recommenders.neural.interaction import ClosedFormGradients
from recbench_builtin.recommenders.neural.network import RankingNetwork
from recbench_builtin.recommenders.neural.representation import EmbeddingLookup

_WARM_UP_LR = 0.01
_MIN_NORM = 1e-6


@dataclass(frozen=True, kw_only=True)
class NetworkTrainingConfig:
    """The hyperparameters of training. Each field is filled from the plugin parameter of the same name.

    The L2 penalty `reg` applies to every occurrence of an embedding; `network_reg` and `output_reg` apply
    once per batch.
    """

    lr: float
    reg: float
    batch_size: int
    network_lr: float = 0.0
    network_reg: float = 0.0
    output_reg: float = 0.0
    # Adds a first epoch without penalties, at a low learning rate and with separate accumulators.
    warm_up: bool = False
    user_run: int = 1
    keep_positive: bool = False
    eps: float = 0.0
    adv_weight: float = 0.0


class NetworkTrainer:
    """Trains a network without modifying it. `network` is a copy in the state after the latest epoch."""

    def __init__(self, network: RankingNetwork, config: NetworkTrainingConfig) -> None:
        self.network, self._config = network, config
        self._sampler = TripleSampler(network.train)

    def train_epochs(self, rng: np.random.Generator) -> Iterator[float]:
        """Train one epoch at a time, indefinitely, and yield its mean BPR loss."""
        if self._config.warm_up:
            warmup_config = replace(
                self._config, lr=_WARM_UP_LR, network_lr=_WARM_UP_LR, reg=0, network_reg=0, output_reg=0
            )
            yield self._train_epoch(NetworkOptimizer(self.network, warmup_config), rng)
        optimizer = NetworkOptimizer(self.network, self._config)
        while True:
            yield self._train_epoch(optimizer, rng)

    def is_stable(self, loss: float) -> bool:
        """Return False if `loss` or any embedding is not finite."""
        return bool(np.isfinite(loss) and np.isfinite(self.network.table).all())

    def _train_epoch(self, optimizer: NetworkOptimizer, rng: np.random.Generator) -> float:
        triples = self._sampler.draw(rng.integers(2**64, dtype=np.uint64)).astype(np.int64)
        triples[:, 0] -= self.network.train.n_items
        loss = optimizer.train_batches(_group_into_user_runs(triples, self._config.user_run))
        self.network = optimizer.export_network()
        return loss


def _group_into_user_runs(triples: Array, run_length: int) -> Array:
    """Regroup shuffled `triples` into runs of at most `run_length` triples of one user, in random order."""
    if run_length == 1:
        return triples
    user_order = np.argsort(triples[:, 0], kind="stable")
    users = triples[user_order, 0]
    run_starts = np.arange(len(users)) - (np.arange(len(users)) - np.searchsorted(users, users)) % run_length
    # Every user's first run starts early in the input order, so sort by a hash of the start index instead.
    sort_keys = (user_order[run_starts].astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)
    return np.asarray(triples[user_order[np.argsort(sort_keys, kind="stable")]])


class NetworkOptimizer:
    """Holds a trainable copy of a network and Adagrad's state. A step updates only the rows of its batch."""

    def __init__(self, network: RankingNetwork, config: NetworkTrainingConfig) -> None:
        self._initial_network, self._config = network, config
        self._table = network.to_tensor(network.table)
        # The weights are views of one vector, so that one operation updates them all.
        sizes = [values.size for values in network.weights.values()]
        self._flat_weights = network.to_tensor(np.concatenate([[], *map(np.ravel, network.weights.values())]))
        segments = self._flat_weights.split(sizes)  # type: ignore[no-untyped-call]
        self._weights = {
            name: segment.view(values.shape).detach().requires_grad_()
            for (name, values), segment in zip(network.weights.items(), segments, strict=True)
        }
        penalties = [
            config.output_reg if name.startswith("output") else config.network_reg for name in network.weights
        ]
        self._penalties = network.to_tensor(np.repeat(penalties, np.array(sizes, int)))
        self._table_accumulators = torch.full_like(self._table, ADAGRAD_INITIAL_ACCUMULATOR)
        self._weight_accumulators = torch.full_like(self._flat_weights, ADAGRAD_INITIAL_ACCUMULATOR)

    def export_network(self) -> RankingNetwork:
        """Return a copy of the network with the current parameters."""
        weights = {name: values.detach().cpu().numpy().copy() for name, values in self._weights.items()}
        return replace(self._initial_network, table=self._table.cpu().numpy().copy(), weights=weights)

    def train_batches(self, triples: Array) -> float:
        """Take one step per complete batch of (user, positive, negative) triples. Return the mean loss."""
        batch_size = max(min(self._config.batch_size, len(triples)), 1)
        batches = triples[: len(triples) - len(triples) % batch_size].reshape(-1, batch_size, 3)
        train_batch = self._select_batch_function()
        total_loss = float(sum(train_batch(*batch.T) for batch in batches))
        return total_loss / max(len(batches) * batch_size, 1)

    def _select_batch_function(self) -> Callable[[Array, Array, Array], Tensor]:
        """Return the function that takes one step and returns its loss. It avoids autograd if possible."""
        network, config = self._initial_network, self._config
        if (
            self._table.is_cpu
            and isinstance(network.interaction, ClosedFormGradients)
            and not (network.representation.has_history or config.keep_positive or config.adv_weight)
        ):
            weights = {name: values.detach().numpy() for name, values in self._weights.items()}
            return partial(self._train_batch_in_closed_form, network.interaction, weights)
        return self._train_batch

    def _train_batch_in_closed_form(
        self,
        interaction: ClosedFormGradients,
        weights: dict[str, Array],
        users: Array,
        positives: Array,
        negatives: Array,
    ) -> Tensor:
        batch = IndexedTriples.from_table_rows(
            self._initial_network.train.n_items + users, positives, negatives
        )
        with np.errstate(over="ignore", invalid="ignore"):  # `is_stable` reports divergence
            loss, grad_rows, grad_weights = interaction.compute_bpr_gradients(
                weights, self._table.numpy(), batch
            )
        penalties = self._config.reg * batch.occurrence_counts.astype(np.float32)
        rows, row_gradient, row_penalties = map(torch.from_numpy, (batch.rows, grad_rows, penalties))
        apply_adagrad_step(
            self._table, self._table_accumulators, rows, row_gradient, row_penalties, self._config.lr
        )
        self._update_weights(torch.from_numpy(np.concatenate([grad_weights[name] for name in weights], None)))
        return torch.tensor(loss, dtype=torch.float32)

    def _train_batch(self, users: Array, positives: Array, negatives: Array) -> Tensor:
        config, weights, excluded_items = self._config, list(self._weights.values()), positives
        if config.keep_positive:
            # The negative is scored with the full history, so the user needs a second vector.
            users, excluded_items = np.tile(users, 2), np.append(positives, np.full_like(positives, -1))
        lookup = self._initial_network.create_lookup(
            users, np.concatenate([positives, negatives]), excluded_items
        )
        rows = self._table.index_select(0, lookup.rows).requires_grad_()
        loss = self._compute_loss(lookup, rows)
        compute_gradients = partial(torch.autograd.grad, inputs=[rows, *weights], materialize_grads=True)
        gradients = compute_gradients(loss)
        if config.adv_weight:
            perturbed_rows = rows + config.eps * normalize(gradients[0], eps=_MIN_NORM)
            adversarial_gradients = compute_gradients(
                config.adv_weight * self._compute_loss(lookup, perturbed_rows)
            )
            gradients = tuple(map(torch.add, gradients, adversarial_gradients, strict=True))

        penalties = config.reg * lookup.count_occurrences(len(positives))
        apply_adagrad_step(
            self._table, self._table_accumulators, lookup.rows, gradients[0], penalties, config.lr
        )
        if weights:
            self._update_weights(torch.cat([gradient.ravel() for gradient in gradients[1:]]))
        return loss.detach()

    def _update_weights(self, gradient: Tensor) -> None:
        """Add the penalties to `gradient`, which is flat, and take an Adagrad step on all weights."""
        gradient.addcmul_(self._penalties, self._flat_weights, value=2)
        self._weight_accumulators.addcmul_(gradient, gradient)
        self._flat_weights.addcmul_(
            gradient, self._weight_accumulators.rsqrt(), value=-self._config.network_lr
        )

    def _compute_loss(self, lookup: EmbeddingLookup, rows: Tensor) -> Tensor:
        scores = self._initial_network.interaction(self._weights, *lookup.compute_vectors(rows))
        positive_scores, negative_scores = scores.view(2, -1)
        return softplus(negative_scores - positive_scores).sum()
