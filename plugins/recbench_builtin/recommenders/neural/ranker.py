"""The base class of the neural rankers: pre-training, early stopping and the warm start."""

import copy
from collections.abc import Mapping
from dataclasses import fields, replace
from itertools import islice
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from recbench import Array, Context, Interactions, Range, Recommender, SearchSpace
from recbench_builtin.limits import MAX_COUNT, MAX_ITERATIONS
from recbench_builtin.numerics.devices import require_device
from recbench_builtin.numerics.epoch_loop import EpochLoop
from recbench_builtin.numerics.initialization import draw_truncated_normal
from recbench_builtin.recommenders.bpr import MFBPR
from recbench_builtin.recommenders.neural.interaction import InteractionFunction
from recbench_builtin.recommenders.neural.network import RankingNetwork
from recbench_builtin.recommenders.neural.representation import UserRepresentation
from recbench_builtin.recommenders.neural.training import NetworkTrainer, NetworkTrainingConfig
from recbench_builtin.recommenders.neural.validation import create_validation_metric

EmbeddingDim = Annotated[int, Field(gt=0, le=1024, description="latent factors per user and item")]
EpochCount = Annotated[int, Field(gt=0, le=MAX_ITERATIONS, description="maximum epochs after pre-training")]
Patience = Annotated[
    int,
    Field(
        ge=0,
        le=MAX_ITERATIONS,
        description="epochs without a validation improvement before stopping; 0: no early stopping",
    ),
]
BatchSize = Annotated[int, Field(gt=0, le=MAX_COUNT, description="triples per step; the loss is their sum")]
LearningRate = Annotated[float, Field(gt=0, description="Adagrad's learning rate for the embeddings")]
Penalty = Annotated[float, Field(ge=0, description="L2 penalty on the embeddings of each triple")]

_PAPER_MF_PARAMETERS: dict[str, Any] = {
    "optimizer": "adagrad", "batch_size": 512, "schedule": "constant", "lr": 0.05, "reg": 0.01, "epochs": 500,
}  # fmt: skip
_INITIAL_HISTORY_SCALE = 0.01


class NeuralRanker(Recommender):
    """Subclasses select the user representation, the interaction function and the pre-training model.

    For early stopping, it first trains (and pre-trains) with one rating per user held out, and finds the best
    number of epochs on those ratings. It then trains for that many epochs on all ratings.
    """

    search_space: ClassVar[SearchSpace] = {
        "dim": [16, 32, 64, 128],
        "lr": Range(0.002, 0.1, log=True),
        "reg": Range(0.0001, 0.03, log=True),
    }

    dim: EmbeddingDim = 64
    epochs: EpochCount = 10
    patience: Patience = 2
    lr: LearningRate = 0.01
    reg: Penalty = 0.002
    batch_size: BatchSize = 512
    refit_epochs: Annotated[int, Field(gt=0, le=MAX_ITERATIONS, description="epochs of a warm start")] = 1
    mf_recipe: Annotated[
        Literal["default", "paper"],
        Field(description="how mf-bpr is pre-trained; paper: 500 epochs of Adagrad"),
    ] = "default"
    mf_epochs: Annotated[
        int | None, Field(gt=0, le=MAX_ITERATIONS, description="pre-training epochs; overrides mf_recipe")
    ] = None

    def get_representation(self) -> UserRepresentation:
        """Return the definition of a user's vector."""
        return UserRepresentation()

    def get_interaction_function(self) -> InteractionFunction:
        """Return the function that maps a user's and an item's vector to a score."""
        return InteractionFunction(self.dim)

    def create_pretraining_model(self) -> Recommender:
        """Create the unfitted model whose trained embeddings initialise this one."""
        return MFBPR(**self.get_mf_parameters())

    def get_mf_parameters(self) -> dict[str, Any]:
        """Return the parameters of mf-bpr for pre-training."""
        parameters = _PAPER_MF_PARAMETERS if self.mf_recipe == "paper" else {}
        return parameters | {"dim": self.dim} | ({"epochs": self.mf_epochs} if self.mf_epochs else {})

    def get_training_config(self) -> NetworkTrainingConfig:
        """Return the hyperparameters of the training that follows pre-training."""
        parameters = self.get_parameters()
        names = (field.name for field in fields(NetworkTrainingConfig))
        return NetworkTrainingConfig(**{name: parameters[name] for name in names if name in parameters})

    def get_refit_config(self) -> NetworkTrainingConfig:
        """Return the hyperparameters of a warm start."""
        return replace(self.get_training_config(), warm_up=False)

    def memory_needed(self, train: Interactions) -> int:
        # Eight float32 copies of the embeddings, and of the three rows of each triple in a batch.
        row_count = train.n_users + train.n_items + 3 * min(self.batch_size, len(train))
        return 32 * row_count * self.get_interaction_function().width

    def fit(self, train: Interactions, context: Context) -> None:
        require_device(context.device)

        def compute(stage: Context) -> tuple[Recommender, RankingNetwork]:
            epoch_count = self._select_epoch_count(stage) if self.patience else self.epochs
            pretrained_model, network = self._pretrain(train, stage)
            return pretrained_model, self._train_network(
                network, self.get_training_config(), epoch_count, stage
            )

        self._pretrained_model, self._network = context.stage(
            self.name, self.get_parameters(), train, compute
        )

    def refit(self, train: Interactions, context: Context) -> None:
        tables = self._network.split_table()
        if "users" in tables:
            # A few small steps would barely fit new users. So refit the pre-trained model too, and add the
            # change in its embeddings to the network's.
            previous_tables = self._pretrained_model.embeddings()
            self._pretrained_model = copy.copy(self._pretrained_model)
            self._pretrained_model.refit(train, context)
            for name, rows in self._pretrained_model.embeddings().items():
                updated_rows = self._tile_to_width(rows)
                common_rows = slice(min(len(rows), len(previous_tables[name])))
                previous_rows = self._tile_to_width(previous_tables[name][common_rows])
                updated_rows[common_rows] += tables[name][common_rows] - previous_rows
                tables[name] = updated_rows
        network = replace(self._network, train=train, table=np.concatenate(list(tables.values())))
        self._network = self._train_network(network, self.get_refit_config(), self.refit_epochs, context)

    def scores(self, users: Array) -> Array:
        return self._network.compute_scores(users)

    def pair_scores(self, users: Array, items: Array) -> Array:
        return self._network.compute_pair_scores(users, items)

    def embeddings(self) -> Mapping[str, Array]:
        return self._network.split_table()

    def with_embeddings(self, tables: Mapping[str, Array]) -> Self:
        table = np.concatenate([tables[name] for name in self.embeddings()], dtype=np.float32)
        return self._copy_with_network(replace(self._network, table=table))

    def score_gradients(self, users: Array, items: Array, weights: Array) -> Mapping[str, Array]:
        gradient = self._network.compute_table_gradient(users, items, weights)
        return replace(self._network, table=gradient).split_table()

    def _copy_with_network(self, network: RankingNetwork) -> Self:
        model = copy.copy(self)
        model._network = network
        return model

    def _pretrain(self, train: Interactions, context: Context) -> tuple[Recommender, RankingNetwork]:
        """Return the fitted pre-training model, and an untrained network that has its embeddings."""
        model = self.create_pretraining_model()
        representation, interaction = self.get_representation(), self.get_interaction_function()
        model.fit(train, context)
        tables = {name: self._tile_to_width(rows) for name, rows in model.embeddings().items()}
        if representation.has_history and "history" not in tables:
            # With user embeddings, a history of zeros preserves the pre-trained scores.
            scale = 0 if representation.has_user_embedding else _INITIAL_HISTORY_SCALE
            tables["history"] = draw_truncated_normal(train.n_items, interaction.width, scale, context.rng)
        table = np.concatenate([tables[name] for name in representation.get_layout(train)])
        weights = interaction.initialize_weights(context.rng)
        return model, RankingNetwork(representation, interaction, train, table, weights, context.device)

    def _tile_to_width(self, rows: Array) -> Array:
        """Repeat the columns of `rows` up to the interaction function's width: NeuMF needs two copies."""
        return np.tile(rows, self.get_interaction_function().width // self.dim)

    def _create_epoch_loop(self, trainer: NetworkTrainer, epoch_count: int, context: Context) -> EpochLoop:
        parameters = self.get_parameters()
        return EpochLoop(
            model_name=self.name,
            losses=islice(trainer.train_epochs(context.rng), epoch_count),
            hyperparameters={name: parameters[name] for name in ("lr", "network_lr") if name in parameters},
            is_stable=trainer.is_stable,
        )

    def _train_network(
        self, network: RankingNetwork, config: NetworkTrainingConfig, epoch_count: int, context: Context
    ) -> RankingNetwork:
        trainer = NetworkTrainer(network, config)
        loop = self._create_epoch_loop(trainer, epoch_count, context)
        loop.train(context, lambda: self._copy_with_network(trainer.network), "network_loss")
        return trainer.network

    def _select_epoch_count(self, context: Context) -> int:
        """Return the number of epochs, at most `epochs`, that is best on the validation split."""
        validation = context.validation
        if self.epochs == 1 or not len(validation.test):
            return self.epochs

        def compute(stage: Context) -> int:
            compute_ndcg = create_validation_metric(validation, stage.rng)
            _, network = self._pretrain(validation.train, stage)
            trainer = NetworkTrainer(network, self.get_training_config())
            loop = self._create_epoch_loop(trainer, self.epochs, stage)
            return loop.find_best_epoch(
                stage,
                lambda: compute_ndcg(self._copy_with_network(trainer.network)),
                self.patience,
                "validation_ndcg",
            )

        return context.stage(f"epochs of {self.name}", self.get_parameters(), validation.train, compute)
