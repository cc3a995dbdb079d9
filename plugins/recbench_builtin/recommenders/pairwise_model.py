"""The base class of the factor models that are trained on BPR triples, and accept another loss on them."""

import copy
from typing import Self

from recbench import Interactions, PairwiseLoss
from recbench_builtin.numerics.custom_loss import CustomLoss
from recbench_builtin.recommenders.factors import FactorModel


class PairwiseModel(FactorModel):
    """Holds a custom loss for the next `fit` or `refit`, which must call `_pop_loss`."""

    def with_loss(self, loss: PairwiseLoss) -> Self:
        model = copy.copy(self)
        vars(model)["_loss"] = loss
        return model

    def _pop_loss(self, train: Interactions, progress: float = 0.0) -> CustomLoss | None:
        """Remove and return the loss of `with_loss`, which may not be picklable, or None if there is none."""
        function = vars(self).pop("_loss", None)
        return None if function is None else CustomLoss(function, train.n_items, progress)
