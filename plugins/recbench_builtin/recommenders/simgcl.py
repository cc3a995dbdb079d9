"""SimGCL and XSimGCL: graph convolution with a contrastive loss between noisy views of each embedding."""

import math
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from recbench import Array, InputError, Interactions, Range, SearchSpace
from recbench_builtin.limits import MAX_COUNT
from recbench_builtin.numerics.bpr_trainer import Schedule
from recbench_builtin.numerics.custom_loss import CustomLoss
from recbench_builtin.numerics.graph_training import add_weight_decay, compute_mean_bpr_gradient
from recbench_builtin.numerics.info_nce import MIN_TEMPERATURE, add_info_nce_gradients
from recbench_builtin.numerics.noisy_propagation import NoisyEncoder
from recbench_builtin.recommenders.graph_model import GraphModel, GraphObjective


class ContrastiveGraphModel(GraphModel):
    """Adds InfoNCE to the BPR loss. Subclasses choose its two views in `_compute_loss_gradient`."""

    search_space: ClassVar[SearchSpace] = {
        "dim": Range(16, 256, log=True),
        "layers": Range(1, 6),
        "epochs": Range(10, 40, log=True),
        "lr": Range(0.004, 0.03, log=True),
        "contrast_weight": Range(0.02, 0.5, log=True),
        "temperature": Range(0.1, 0.3, log=True),
        "eps": Range(0.1, 1.0, log=True),
    }

    layers: Annotated[int, Field(gt=0, le=100, description="graph convolution layers")] = 4
    epochs = 20
    batches = 10
    lr = 0.01
    reg = 0.0
    init_scale = 0.01
    refit_epochs = 5
    scale_lr: Annotated[
        bool, Field(description="multiply lr by the square root of the graph's mean degree")
    ] = True
    schedule: Annotated[Schedule, Field(description="linear: the learning rate decays towards 0")] = "linear"
    contrast_weight: Annotated[
        float, Field(ge=0, le=1000, description="weight of the contrastive loss, the papers' lambda")
    ] = 0.2
    temperature: Annotated[
        float, Field(ge=MIN_TEMPERATURE, le=1000, description="divides the cosines in the contrastive loss")
    ] = 0.17
    eps: Annotated[
        float, Field(ge=0, le=1000, description="length of the noise added to each row of a layer's output")
    ] = 0.4
    group_size: Annotated[
        int, Field(gt=1, le=MAX_COUNT, description="triples whose users, and whose items, share a softmax")
    ] = 256
    groups: Annotated[
        int, Field(gt=0, le=MAX_COUNT, description="groups of each batch that enter the contrastive loss")
    ] = 12

    def memory_needed(self, train: Interactions) -> int:
        # Fourteen float32 tables: the factors, Adam's moments, the layer outputs, the views and the
        # gradients. A group has a square matrix of logits.
        group_row_count = min(self.group_size, max(train.n_users, train.n_items))
        return 56 * (train.n_users + train.n_items) * self.dim + 4 * group_row_count**2

    def _create_objective(self, train: Interactions, rng: np.random.Generator) -> GraphObjective:
        encoder = NoisyEncoder(train, self.layers, self.eps, rng)
        return GraphObjective(encoder.propagate_embeddings, partial(self._compute_gradient, encoder))

    def _get_learning_rate(self, train: Interactions, remaining_epochs: int) -> float:
        lr = self.lr if self.schedule == "constant" else super()._get_learning_rate(train, remaining_epochs)
        if not self.scale_lr:
            return lr
        # A layer shrinks independent changes to its input rows by about the square root of the degree, and
        # the output has no term for the input table itself.
        node_count = np.count_nonzero(train.user_counts) + np.count_nonzero(train.item_counts)
        return lr * math.sqrt(2 * len(train) / node_count)

    def _compute_gradient(
        self,
        encoder: NoisyEncoder,
        table: Array,
        triples: Array,
        weights: Array | None,
        custom_loss: CustomLoss | None,
    ) -> tuple[Array, float]:
        # EpochLoop reports a non-finite loss as divergence.
        with np.errstate(over="ignore", invalid="ignore"):
            gradient, loss = self._compute_loss_gradient(encoder, table, triples, weights, custom_loss)
            if self.reg:
                add_weight_decay(table, triples, self.reg, gradient, weights)
        return gradient, loss

    def _compute_loss_gradient(
        self,
        encoder: NoisyEncoder,
        table: Array,
        triples: Array,
        weights: Array | None,
        custom_loss: CustomLoss | None,
    ) -> tuple[Array, float]:
        """Return the gradient of the BPR and contrastive losses with respect to `table`, and their sum."""
        raise NotImplementedError

    def _add_contrastive_gradients(
        self,
        views: tuple[Array, Array],
        triples: Array,
        weights: Array | None,
        gradients: tuple[Array, Array],
    ) -> float:
        """Add the gradients of the contrastive loss to `gradients`, one for each view, and return the loss.

        A group's loss is the mean InfoNCE of its distinct users plus that of its distinct positive items.
        The groups are averaged by size. `triples` is shuffled, so its first rows are a random sample.
        With `weights`, it is first resampled systematically, in proportion to them.
        """
        if weights is not None:
            cumulative_weights = np.cumsum(weights, dtype=float)
            positions = (np.arange(len(triples)) + 0.5) * (cumulative_weights[-1] / len(triples))
            triples = triples[np.searchsorted(cumulative_weights, positions)]
        sample = triples[: self.groups * self.group_size]
        loss = 0.0
        for start in range(0, len(sample), self.group_size):
            group = sample[start : start + self.group_size]
            for rows in (np.unique(group[:, 0]), np.unique(group[:, 1])):
                weight = self.contrast_weight * len(group) / len(sample) / len(rows)
                loss += add_info_nce_gradients(views, rows, self.temperature, weight, gradients)
        return loss


class SimGCL(ContrastiveGraphModel):
    """Graph convolution trained with the BPR loss and a contrastive loss between two noisy passes.

    It scores with a pass without noise, and attacks on embeddings perturb that pass's result. A step takes
    three passes where `xsimgcl` takes one.

    Its training departs from the authors' as that of `xsimgcl` does, and the defaults were chosen on
    validation data. The authors' settings are `layers=2,contrast_weight=0.5,eps=0.1,temperature=0.2` with
    `lr=0.001,scale_lr=false,schedule=constant,groups=1,group_size=2048`, and `batches` at the number of
    interactions divided by 2048.

    Sample weights and a defence's loss apply as in `xsimgcl`.
    """

    name = "simgcl"
    revision = 1
    honours_sample_weights = True
    citation = (
        "Yu et al., Are Graph Augmentations Necessary? Simple Graph Contrastive Learning for Recommendation, "
        "SIGIR 2022"
    )

    layers = 2
    epochs = 15
    eps = 0.3

    def _compute_loss_gradient(
        self,
        encoder: NoisyEncoder,
        table: Array,
        triples: Array,
        weights: Array | None,
        custom_loss: CustomLoss | None,
    ) -> tuple[Array, float]:
        grad_output, loss = compute_mean_bpr_gradient(
            encoder.propagate_embeddings(table), triples, weights, custom_loss
        )
        views = encoder.propagate_with_noise(table)[0], encoder.propagate_with_noise(table)[0]
        # The three passes have the same Jacobian, so one backward pass serves the sum of their gradients.
        loss += self._add_contrastive_gradients(views, triples, weights, (grad_output, grad_output))
        return encoder.backpropagate(grad_output), loss


class XSimGCL(ContrastiveGraphModel):
    """Graph convolution trained with the BPR loss and a contrastive loss between layers of one noisy pass.

    It scores with a pass without noise, and attacks on embeddings perturb that pass's result.

    Every step traverses the whole graph, so an epoch has few batches, at a high learning rate that decays
    linearly and grows with the mean degree. The contrastive loss is quadratic in its rows, so it covers a
    sample of each batch: `groups` groups of `group_size` triples. The defaults were chosen on validation
    data, and have more layers and noise than the authors'.

    The authors' settings are `layers=2,contrast_weight=0.2,eps=0.2,temperature=0.15` with
    `lr=0.001,scale_lr=false,schedule=constant,groups=1,group_size=2048`, and `batches` at the number of
    interactions divided by 2048. Three differences remain. They keep the best epoch and not the last. They
    start from Xavier's uniform distribution, whose deviation is `init_scale` for 20,000 rows. And they add
    5e-8 times the norms of a batch's propagated embeddings to the loss, where `reg` is `lightgcn`'s penalty.

    A sample weight applies as in `lightgcn`, and multiplies the frequency with which its interaction is
    sampled for the contrastive loss. A defence's loss replaces only the BPR term.
    """

    name = "xsimgcl"
    revision = 1
    honours_sample_weights = True
    citation = (
        "Yu et al., XSimGCL: Towards Extremely Simple Graph Contrastive Learning for Recommendation, "
        "TKDE 2023"
    )

    contrast_layer: Annotated[
        int,
        Field(
            ge=0, le=100, description="layer that is contrasted with the mean of all; 0 is the input table"
        ),
    ] = 1

    def __init__(self, **parameters: Any) -> None:
        super().__init__(**parameters)
        if self.contrast_layer > self.layers:
            raise InputError(
                f"{self.name}: contrast_layer={self.contrast_layer} must be at most layers={self.layers}."
            )

    def _compute_loss_gradient(
        self,
        encoder: NoisyEncoder,
        table: Array,
        triples: Array,
        weights: Array | None,
        custom_loss: CustomLoss | None,
    ) -> tuple[Array, float]:
        output, view = encoder.propagate_with_noise(table, self.contrast_layer)
        grad_output, loss = compute_mean_bpr_gradient(output, triples, weights, custom_loss)
        grad_view = np.zeros_like(view)
        loss += self._add_contrastive_gradients((output, view), triples, weights, (grad_output, grad_view))
        return encoder.backpropagate(grad_output, self.contrast_layer, grad_view), loss
