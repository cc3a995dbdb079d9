"""Matrix factorisation for ranking: MF-BPR, and AMF, which continues with adversarial training."""

import copy
from dataclasses import asdict, replace
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from recbench import Array, Context, Interactions, Range, Recommender, SearchSpace
from recbench_builtin.citations import APR
from recbench_builtin.limits import MAX_COUNT, MAX_ITERATIONS
from recbench_builtin.numerics.bpr_trainer import BprConfig, BprTrainer, Optimizer, Schedule
from recbench_builtin.numerics.custom_loss import CustomLoss
from recbench_builtin.numerics.epoch_loop import EpochLoop
from recbench_builtin.numerics.initialization import draw_truncated_normal
from recbench_builtin.recommenders.pairwise_model import PairwiseModel


class MFBPR(PairwiseModel):
    """Matrix factorisation trained to rank each rated item above a random unrated one.

    The defaults were chosen on validation data: plain SGD on one triple at a time, at a learning rate that
    decays linearly. The configuration of the ConvNCF and APR papers, far slower, is
    `optimizer=adagrad,batch_size=512,schedule=constant,lr=0.05` with `reg=0.01,epochs=500` for ConvNCF
    or `reg=0,epochs=1000` for APR.

    A sample weight multiplies the loss and the penalty of its interaction's triples. With a defence's loss,
    `batch_size=1` becomes the largest power of two, up to 1024, at which no user or item has more than 8
    interactions in an average batch.
    """

    name = "mf-bpr"
    revision = 1
    honours_sample_weights = True
    citation = "Rendle et al., BPR: Bayesian Personalized Ranking from Implicit Feedback, UAI 2009"
    search_space: ClassVar[SearchSpace] = {
        "dim": Range(16, 256, log=True),
        "epochs": Range(20, 200, log=True),
        "lr": Range(0.01, 0.2, log=True),
        "reg": Range(0.0003, 0.05, log=True),
    }

    dim: Annotated[int, Field(gt=0, le=4096, description="latent factors per user and item")] = 64
    epochs: Annotated[int, Field(gt=0, le=MAX_ITERATIONS, description="passes over the training data")] = 60
    lr: Annotated[float, Field(gt=0, description="learning rate, for a loss summed over the batch")] = 0.1
    reg: Annotated[float, Field(ge=0, description="L2 penalty on the embeddings of each triple")] = 0.005
    optimizer: Annotated[Optimizer, Field(description="adagrad's accumulators start at 0.1")] = "sgd"
    batch_size: Annotated[
        int, Field(gt=0, le=MAX_COUNT, description="triples per step; an incomplete batch is dropped")
    ] = 1
    schedule: Annotated[Schedule, Field(description="linear: the learning rate decays towards 0")] = "linear"
    init_scale: Annotated[float, Field(gt=0, description="standard deviation of the initial factors")] = 0.01
    refit_epochs: Annotated[
        int, Field(gt=0, le=MAX_ITERATIONS, description="final epochs that a warm start repeats")
    ] = 10

    def memory_needed(self, train: Interactions) -> int:
        # Six float32 tables: the clean model, the initial and the trained table, and temporary copies.
        return 24 * (train.n_users + train.n_items) * self.dim

    def fit(self, train: Interactions, context: Context) -> None:
        self._set_table(self._fit_table(train, context), train)

    def refit(self, train: Interactions, context: Context) -> None:
        existing_users = self._user_factors[: train.n_users]
        new_users = draw_truncated_normal(
            train.n_users - len(existing_users), self.dim, self.init_scale, context.rng
        )
        config = self._get_final_config().get_final_epochs(self.refit_epochs)
        initial_table = np.concatenate([self._item_factors, existing_users, new_users])
        loss = self._pop_loss(train, progress=max(1 - self.refit_epochs / self.epochs, 0))
        self._set_table(_train_table(initial_table, train, config, context, loss=loss), train)

    def _set_table(self, table: Array, train: Interactions) -> None:
        """Set the factors from `table`, which holds the items and then the users."""
        self._set_factors(table[train.n_items :], table[: train.n_items])

    def _fit_table(self, train: Interactions, context: Context) -> Array:
        loss, settings = self._pop_loss(train), self._get_bpr_settings()

        def compute(stage: Context) -> Array:
            initial_table = draw_truncated_normal(
                train.n_items + train.n_users, self.dim, self.init_scale, stage.rng
            )
            return _train_table(initial_table, train, self._get_bpr_config(), stage, loss=loss)

        if loss is None:
            return context.stage("mf-bpr", settings, train, compute)
        # A loss may have state that no cache key covers, so the table is never cached. It uses the stage's
        # random stream, so that it differs from the plain fit by the loss and not by the seed.
        uncached_stage = copy.copy(context)
        uncached_stage.rng = copy.deepcopy(context.stage("mf-bpr", settings, train, lambda stage: stage.rng))
        return compute(uncached_stage)

    def _get_bpr_settings(self) -> dict[str, object]:
        return asdict(self._get_bpr_config()) | {"dim": self.dim, "init_scale": self.init_scale}

    def _get_bpr_config(self) -> BprConfig:
        return BprConfig(
            epochs=self.epochs,
            lr=self.lr,
            reg=self.reg,
            optimizer=self.optimizer,
            batch_size=self.batch_size,
            schedule=self.schedule,
        )

    def _get_final_config(self) -> BprConfig:
        """Return the config of the last training stage, whose final epochs a warm start repeats."""
        return self._get_bpr_config()


class AMF(MFBPR):
    """MF-BPR, trained further to keep its rankings under adversarial perturbations of its embeddings.

    The parameters shared with `mf-bpr` set the pre-training; `optimizer`, `batch_size` and `schedule` hold
    for both stages. The defaults were chosen on validation data, where an `eps` of 0.5 costs accuracy on
    MovieLens. The paper uses APR's settings for `mf-bpr` and `eps=0.5,adv_lr=0.05,adv_epochs=1000`;
    `adv_weight=0` gives its control, MF-BPR continued.

    A sample weight multiplies both losses and the penalty of its interaction's triples. The adversarial
    stage is defined by the BPR loss, so a defence cannot replace that loss.
    """

    name = "amf"
    revision = 1
    citation = APR
    with_loss = Recommender.with_loss
    search_space: ClassVar[SearchSpace] = {
        **MFBPR.search_space,
        "eps": Range(0.05, 1.0, log=True),
        "adv_lr": Range(0.003, 0.1, log=True),
    }

    eps: Annotated[float, Field(ge=0, description="norm of each embedding's perturbation")] = 0.25
    adv_weight: Annotated[float, Field(ge=0, description="weight of the adversarial loss")] = 1.0
    adv_epochs: Annotated[
        int, Field(gt=0, le=MAX_ITERATIONS, description="passes over the data after pre-training")
    ] = 20
    adv_lr: Annotated[float, Field(gt=0, description="as lr, after pre-training")] = 0.02
    adv_reg: Annotated[float, Field(ge=0, description="as reg, after pre-training")] = 0.0

    def _fit_table(self, train: Interactions, context: Context) -> Array:
        initial_table, config = super()._fit_table(train, context), self._get_final_config()

        def compute(stage: Context) -> Array:
            return _train_table(initial_table, train, config, stage, first_epoch=self.epochs + 1)

        return context.stage("amf", asdict(config) | {"start": self._get_bpr_settings()}, train, compute)

    def _get_final_config(self) -> BprConfig:
        return replace(
            self._get_bpr_config(),
            epochs=self.adv_epochs,
            lr=self.adv_lr,
            reg=self.adv_reg,
            eps=self.eps,
            adv_weight=self.adv_weight,
        )


def _train_table(
    initial_table: Array,
    train: Interactions,
    config: BprConfig,
    context: Context,
    first_epoch: int = 1,
    loss: CustomLoss | None = None,
) -> Array:
    """Return a trained, read-only copy of `initial_table`. `first_epoch` > 1 marks AMF's second stage."""
    trainer = BprTrainer(initial_table, train, config, loss)

    def create_snapshot() -> MFBPR:
        model = MFBPR()
        model._set_table(trainer.table.copy(), train)
        return model

    model_name, prefix = (AMF.name, "adv_") if first_epoch > 1 else (MFBPR.name, "")
    EpochLoop(
        model_name=model_name,
        losses=trainer.train_epochs(context.rng),
        hyperparameters={f"{prefix}lr": config.lr, f"{prefix}reg": config.reg},
        is_stable=trainer.is_stable,
        first_epoch=first_epoch,
    ).train(context, create_snapshot)
    trainer.table.setflags(write=False)  # other models may share it as a stage
    return trainer.table
