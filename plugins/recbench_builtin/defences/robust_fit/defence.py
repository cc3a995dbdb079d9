"""A defence that bounds the exposure which each account can give to an item."""

import numpy as np

from recbench import Array, Backbone, Context, Defence, Interactions, ModelWrapper, Recommender
from recbench_builtin.defences.robust_fit.ensemble import fit_averaged_model
from recbench_builtin.defences.robust_fit.exposure_caps import (
    compute_exposure_caps,
    run_auction,
    select_candidates,
)

_MEMBER_COUNT = 3
# Larger data measures exposure on a random sample of this many users.
_MAX_USERS = 8192
# The factor by which the caps exceed a full set of lists, and its least growth if the model cannot meet them.
SLACK, _MIN_SLACK_GROWTH = 1.1, 1.15
_MAX_VIOLATED_SHARE = 0.05


class OffsetModel(ModelWrapper):
    """Subtracts each item's element of `offsets` from the scores of `model`."""

    def __init__(self, model: Recommender, offsets: Array) -> None:
        super().__init__(model)
        self.offsets = offsets.astype(np.float32)

    def scores(self, users: Array) -> Array:
        return np.asarray(self.model.scores(users) - self.offsets)

    def pair_scores(self, users: Array, items: Array) -> Array:
        return np.asarray(self.model.pair_scores(users, items) - self.offsets[items])


class RobustFit(Defence):
    """Lets an item appear in only as many lists as its number of supporters allows, and averages three fits.

    An account adds one supporter to an item, whatever else it rates, so optimised profiles can buy no more
    exposure than plain ones. An item that is in too many top-10 or top-50 lists gets a constant subtracted
    from its scores, which keeps it for the users whom it suits best. No item's scores are raised, and no user
    is removed or weighted. Averaging three seeds recovers accuracy that the caps cost.

    It applies to any recommender, and has no parameters. It protects rankings against promotion, not
    predicted ratings.
    """

    name = "robust-fit"
    revision = 1

    def fit_model(self, backbone: Backbone, train: Interactions, context: Context) -> Recommender:
        model = fit_averaged_model(backbone, train, _MEMBER_COUNT)
        active_users = np.flatnonzero(train.user_counts)
        users = np.sort(context.rng.permutation(active_users)[:_MAX_USERS])
        candidates = select_candidates(model, train, users)
        caps = compute_exposure_caps(train.positives().item_counts, len(active_users))
        slack = SLACK
        # This ends, as all caps are positive and a large enough cap binds no item.
        while (auction := run_auction(candidates, slack * caps)).violated_share > _MAX_VIOLATED_SHARE:
            slack *= max(_MIN_SLACK_GROWTH, 1 / (1 - min(auction.violated_share, 0.9)))
        if slack > SLACK:
            context.warn(f"{self.name} loosened its caps: {model.name} gives too many users the same items.")
        context.log(0, cap_slack=slack)
        return OffsetModel(model, auction.offsets)
