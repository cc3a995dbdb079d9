"""Neural collaborative filtering, in the pairwise forms that the ConvNCF and ANCF papers compare with."""

from typing import Annotated, ClassVar

from pydantic import Field

from recbench import Range, SearchSpace
from recbench_builtin.recommenders.neural.interaction import (
    GMFInteraction,
    InteractionFunction,
    MLPInteraction,
    NeuMFInteraction,
)
from recbench_builtin.recommenders.neural.ranker import BatchSize, NeuralRanker

NetworkLearningRate = Annotated[float, Field(gt=0, description="Adagrad's learning rate for the network")]
NetworkPenalty = Annotated[float, Field(ge=0, description="L2 penalty on the hidden layers, once per batch")]
OutputPenalty = Annotated[float, Field(ge=0, description="L2 penalty on the output weights, once per batch")]
LayerCount = Annotated[
    int, Field(ge=1, le=8, description="hidden layers, each half as wide as the one before, down to 8")
]

_NCF_CITATION = "He et al., Neural Collaborative Filtering, WWW 2017"


class NetworkRanker(NeuralRanker):
    """The parameters of the rankers whose interaction function has weights."""

    search_space: ClassVar[SearchSpace] = {
        **NeuralRanker.search_space,
        "network_lr": Range(0.0003, 0.1, log=True),
    }

    network_lr: NetworkLearningRate = 0.05
    output_reg: OutputPenalty = 0.0


_PERCEPTRON_SEARCH_SPACE: SearchSpace = {**NetworkRanker.search_space, "layers": Range(1, 3)}


class HiddenLayerRanker(NetworkRanker):
    """The parameters of the rankers whose interaction function has hidden layers."""

    network_reg: NetworkPenalty = 0.0


class GMF(NetworkRanker):
    """A dot product with a learnt weight for each factor."""

    name = "gmf"
    revision = 1
    citation = _NCF_CITATION

    network_lr: NetworkLearningRate = 0.005

    def get_interaction_function(self) -> InteractionFunction:
        return GMFInteraction(self.dim)


class MLP(HiddenLayerRanker):
    """A multilayer perceptron on the concatenation of the user's and the item's embeddings."""

    name = "mlp"
    revision = 1
    citation = _NCF_CITATION
    search_space = _PERCEPTRON_SEARCH_SPACE

    layers: LayerCount = 1

    def get_interaction_function(self) -> InteractionFunction:
        return MLPInteraction(self.dim, self.layers)


class JRL(HiddenLayerRanker):
    """A multilayer perceptron on the elementwise product of the user's and the item's embeddings.

    Unlike the paper's model, it reads no text or images.
    """

    name = "jrl"
    revision = 1
    citation = "Zhang, Ai, Chen and Croft, Joint Representation Learning for Top-N Recommendation, CIKM 2017"
    search_space = _PERCEPTRON_SEARCH_SPACE

    layers: LayerCount = 1

    def get_interaction_function(self) -> InteractionFunction:
        return MLPInteraction(self.dim, self.layers, on_product=True)


class NeuMF(MLP):
    """The sum of gmf and mlp. Each uses one half of an embedding, and both start from mf-bpr."""

    name = "neumf"
    revision = 2

    batch_size: BatchSize = 1024
    network_lr: NetworkLearningRate = 0.01

    def get_interaction_function(self) -> InteractionFunction:
        return NeuMFInteraction(self.dim, self.layers)
