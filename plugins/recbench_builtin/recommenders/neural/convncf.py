"""ConvNCF with each user representation, and ANCF."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field

from recbench import Range, Recommender, SearchSpace
from recbench_builtin.limits import MAX_ITERATIONS
from recbench_builtin.recommenders.bpr import AMF
from recbench_builtin.recommenders.neural.convolution import ConvolutionInteraction, Initialization
from recbench_builtin.recommenders.neural.histories import FISM, SVDPP, HistoryRanker
from recbench_builtin.recommenders.neural.interaction import InteractionFunction
from recbench_builtin.recommenders.neural.ncf import HiddenLayerRanker, NetworkLearningRate
from recbench_builtin.recommenders.neural.ranker import EpochCount, NeuralRanker, Patience
from recbench_builtin.recommenders.neural.representation import UserRepresentation
from recbench_builtin.recommenders.neural.training import NetworkTrainingConfig

_PAPER_AMF_PARAMETERS: dict[str, Any] = {"eps": 0.5, "adv_lr": 0.05, "adv_epochs": 1000}
_PAPER_HISTORY_LR = 0.05
# A warm start resets Adagrad's accumulators, so its first step moves every weight by about the learning rate.
# At the default `network_lr`, that alone changes the scores of the trained convolutions.
_MAX_REFIT_NETWORK_LR = 0.001


def _validate_power_of_two(dim: int) -> int:
    if dim.bit_count() != 1:
        raise ValueError(f"dim must be a power of two, because each layer halves the feature map; got {dim}")
    return dim


class ConvNCF(HiddenLayerRanker):
    """A convolutional network on the outer product of user and item embeddings that `mf-bpr` pre-trains.

    The convolutions start from random weights, as in the paper, and train until validation accuracy stops
    improving. The suite `ancf-paper` has the papers' learning rates, penalties and 1500 epochs.
    """

    name = "convncf"
    revision = 2
    citation = "He et al., Outer Product-based Neural Collaborative Filtering, IJCAI 2018"
    search_space: ClassVar[SearchSpace] = {
        **NeuralRanker.search_space,
        "dim": [16, 32, 64],
        "network_lr": Range(0.003, 0.1, log=True),
    }

    dim: Annotated[
        int,
        Field(ge=2, le=256, description="latent factors, a power of two"),
        AfterValidator(_validate_power_of_two),
    ] = 64
    channels: Annotated[int, Field(ge=2, le=256, description="feature maps in each layer")] = 32
    start: Annotated[
        Initialization,
        Field(description="random: as in the paper; dot: two channels begin as the pre-trained dot product"),
    ] = "random"
    warm_up: Annotated[bool, Field(description="a first epoch at learning rate 0.01, without penalties")] = (
        False
    )
    epochs: EpochCount = 20
    patience: Patience = 1
    network_lr: NetworkLearningRate = 0.02

    def get_interaction_function(self) -> InteractionFunction:
        return ConvolutionInteraction(self.dim, self.channels, self.start)

    def get_refit_config(self) -> NetworkTrainingConfig:
        return replace(super().get_refit_config(), network_lr=min(self.network_lr, _MAX_REFIT_NETWORK_LR))


class ConvNCFFISM(ConvNCF, HistoryRanker):
    """convncf with the user representation of fism, from whose embeddings it starts."""

    name = "convncf-fism"
    revision = 2
    citation = "Du et al., Modeling Embedding Dimension Correlations via Convolutional NCF, TOIS 2019"
    search_space: ClassVar[SearchSpace] = {**ConvNCF.search_space, "alpha": Range(0.0, 1.0)}

    history_epochs: Annotated[
        int | None,
        Field(
            gt=0,
            le=MAX_ITERATIONS,
            description="pre-training epochs, without early stopping; that model's default if not set",
        ),
    ] = None

    def get_representation(self) -> UserRepresentation:
        return self.create_pretraining_model().get_representation()

    def create_pretraining_model(self) -> NeuralRanker:
        return FISM(**self._get_pretraining_parameters())

    def _get_pretraining_parameters(self) -> dict[str, Any]:
        shared_names = ("dim", "alpha", "user_run", "keep_positive", "mf_recipe", "mf_epochs")
        epoch_overrides = {"epochs": self.history_epochs, "patience": 0} if self.history_epochs else {}
        lr_overrides = {"lr": _PAPER_HISTORY_LR} if self.mf_recipe == "paper" else {}
        return {name: self.get_parameters()[name] for name in shared_names} | epoch_overrides | lr_overrides


class ConvNCFSVDPP(ConvNCFFISM):
    """convncf with the user representation of svdpp, from whose embeddings it starts."""

    name = "convncf-svdpp"
    revision = 2

    def create_pretraining_model(self) -> NeuralRanker:
        return SVDPP(**self._get_pretraining_parameters())


class ANCF(ConvNCF):
    """The convolutional network of `convncf`, on embeddings that `amf` pre-trains adversarially.

    With `mf_recipe=paper`, amf takes 1000 epochs at an `eps` of 0.5: the paper's 1500 minus MF-BPR's 500.
    """

    name = "ancf"
    revision = 2
    citation = "Gao et al., Adversarial Neural Collaborative Filtering, Data Intelligence 5(3)"
    search_space: ClassVar[SearchSpace] = {**ConvNCF.search_space, "eps": Range(0.05, 1.0, log=True)}

    joint: Annotated[bool, Field(description="train the convolutions adversarially too")] = False
    eps: Annotated[float | None, Field(ge=0, description="perturbation norm; amf's if not set")] = None
    adv_epochs: Annotated[
        int | None,
        Field(gt=0, le=MAX_ITERATIONS, description="adversarial epochs of amf; overrides mf_recipe"),
    ] = None

    def create_pretraining_model(self) -> Recommender:
        return self._create_amf()

    def get_training_config(self) -> NetworkTrainingConfig:
        amf = self._create_amf()
        return replace(super().get_training_config(), eps=amf.eps, adv_weight=amf.adv_weight * self.joint)

    def _create_amf(self) -> AMF:
        paper_parameters = _PAPER_AMF_PARAMETERS if self.mf_recipe == "paper" else {}
        overrides = {
            name: value
            for name in ("eps", "adv_epochs")
            if (value := self.get_parameters()[name]) is not None
        }
        return AMF(**self.get_mf_parameters() | paper_parameters | overrides)
