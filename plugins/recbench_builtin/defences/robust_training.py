"""The base class of the defences that replace the backbone's BPR loss."""

from recbench import Array, Backbone, Context, Defence, Interactions, Recommender, TripleBatch


class LossDefence(Defence):
    """Fits the backbone with `compute_gradients` as its pairwise loss."""

    def skip_reason(self, recommender: Recommender, train: Interactions) -> str | None:
        if "pairwise-loss" not in recommender.capabilities():
            return f"{self.name} replaces the BPR loss, which {recommender.name} does not support"
        return None

    def fit_model(self, backbone: Backbone, train: Interactions, context: Context) -> Recommender:
        return backbone.fit(train, loss=self.compute_gradients)

    def compute_gradients(self, batch: TripleBatch) -> tuple[Array, Array, Array]:
        """Return the gradients of the batch's summed loss for its user, positive and negative vectors."""
        raise NotImplementedError
