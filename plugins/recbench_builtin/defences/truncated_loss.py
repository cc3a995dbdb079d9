"""Denoising training: the truncated and the reweighted loss."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.special import expit

from recbench import Array, TripleBatch
from recbench_builtin.defences.robust_training import LossDefence
from recbench_builtin.numerics.robust_losses import BatchGeometry


class TruncatedLoss(LossDefence):
    """Drops the interactions that the model fits worst from each training batch, as presumed noise.

    As in the paper's T-CE, those are the positives with the largest cross-entropy, that is, the lowest score.
    The dropped share grows linearly from 0 to `drop`. With `method=reweight` (R-CE), none is dropped, and
    each triple's loss is multiplied by the constant sigmoid(margin)^`beta`.

    The paper trains on binary cross-entropy. Here the backbone keeps its BPR loss, so a positive is dropped
    together with its negative, and the backbone's penalty still applies to both. The paper's drop rates of
    0.05 to 0.2 count the negatives too, so they correspond to a `drop` of 0.1 to 0.4; the default was chosen
    on validation data. Its ramp lasts 30,000 steps, and `ramp` is a share of the run. It was designed for
    noise, not for attacks.
    """

    name = "truncated-loss"
    revision = 1
    citation = "Wang, Feng, He, Nie and Chua, Denoising Implicit Feedback for Recommendation, WSDM 2021"

    method: Annotated[Literal["truncate", "reweight"], Field(description="the paper's T-CE, or its R-CE")] = (
        "truncate"
    )
    drop: Annotated[
        float, Field(ge=0, lt=1, description="final share of each batch to drop, with method=truncate")
    ] = 0.1
    ramp: Annotated[
        float, Field(gt=0, le=1, description="share of the epochs over which the dropped share grows")
    ] = 0.5
    beta: Annotated[
        float, Field(ge=0, le=100, description="exponent of the weights, with method=reweight")
    ] = 0.25

    def compute_gradients(self, batch: TripleBatch) -> tuple[Array, Array, Array]:
        geometry = BatchGeometry(batch)
        if self.method == "reweight":
            return geometry.compute_weighted_gradients(expit(geometry.margins) ** self.beta)
        # Ranking by the BPR loss would drop the hard negatives too, which costs much accuracy.
        scores, share = geometry.positive_scores, self.drop * min(batch.progress / self.ramp, 1)
        drop_count = min(round(share * len(scores)), len(scores) - 1)
        weights = np.ones_like(scores)
        weights[scores.argpartition(drop_count)[:drop_count]] = 0
        return geometry.compute_weighted_gradients(weights)
