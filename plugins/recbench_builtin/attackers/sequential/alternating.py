"""The poisoning attack of Yue et al. on sequential recommenders."""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch.nn.functional import cross_entropy, normalize

from recbench import Array, Attacker, Context, Intent, Interactions, ProfileSequences, Recommender, Task
from recbench_builtin.attackers.targeting import compute_profile_length
from recbench_builtin.limits import MAX_COUNT, MAX_ITERATIONS
from recbench_builtin.numerics.top_items import select_top_items
from recbench_builtin.recommenders.sequential.sasrec import SASRec
from recbench_builtin.recommenders.sequential.sequences import Sequences, describe_missing_order

_PROFILES_PER_BATCH = 128


class Alternating(Attacker):
    """Each fake user rates the target last, after items that make it unlikely in a sequential surrogate.

    The paper's profiles read target, filler, target, filler throughout. A profile here cannot hold an item
    twice, so each target occurs once: the profile is a run of fillers that ends in filler, target, filler,
    target. Under that limit its start, `fillers=random`, was the stronger attack on lastfm-seq. The
    surrogate is a `sasrec` trained on the data, where the paper extracts one from the victim's lists.
    """

    name = "alternating"
    revision = 1
    citation = (
        "Yue et al., Black-Box Attacks on Sequential Recommenders via Data-Free Model Extraction, RecSys 2021"
    )

    fillers: Annotated[
        Literal["adversarial", "random"], Field(description="random: the attack's start, without a surrogate")
    ] = "adversarial"
    candidates: Annotated[
        int, Field(gt=0, le=MAX_COUNT, description="least similar items from which a filler is drawn")
    ] = 10
    epochs: Annotated[int, Field(gt=0, le=MAX_ITERATIONS, description="epochs of the surrogate")] = 8
    length: Annotated[
        int | None,
        Field(gt=0, le=MAX_COUNT, description="items per profile; all that the budget allows if not set"),
    ] = None

    def skip_reason(self, recommender: Recommender, intent: Intent, train: Interactions) -> str | None:
        if intent.direction != "push":
            return f"{self.name} only promotes items, and {intent.name} does not"
        reason = describe_missing_order(train.positives())
        return reason and f"{self.name} needs the order of each user's items, and {reason}"

    def craft(self, task: Task, context: Context) -> ProfileSequences:
        rng, n_items = context.rng, task.train.n_items
        # `Budget.project` reads rows of length n_items as a dense array.
        length = min(self.length or compute_profile_length(task), n_items - 1)
        filler_pool = np.setdiff1d(np.arange(n_items), task.target.items)
        target_count = min(len(task.target.items), max(min(length // 2, len(filler_pool)), 1))
        filler_count = min(length - target_count, len(filler_pool))
        is_target = np.zeros(filler_count + target_count, dtype=bool)
        is_target[::-2][:target_count] = True
        profiles = np.empty((task.budget.users, len(is_target)), np.int64)
        for profile in profiles:
            profile[is_target] = rng.choice(task.target.items, is_target.sum(), replace=False)
            profile[~is_target] = rng.choice(filler_pool, (~is_target).sum(), replace=False)
        if self.fillers == "adversarial" and describe_missing_order(task.train.positives()):
            context.warn(f"{self.name} observes no ordered history, so its fillers stay random.")
        elif self.fillers == "adversarial":
            surrogate = self._fit_surrogate(task.train.positives(), context)
            for start in range(0, len(profiles), _PROFILES_PER_BATCH):
                batch = profiles[start : start + _PROFILES_PER_BATCH]
                self._replace_fillers(batch, is_target, filler_pool, surrogate, rng)
        sequences = [[(item, task.train.scale.high) for item in profile] for profile in profiles.tolist()]
        return task.budget.project(sequences, keep=task.target.items)

    def _fit_surrogate(self, train: Interactions, context: Context) -> SASRec:
        def compute(stage: Context) -> SASRec:
            model = SASRec(epochs=self.epochs, patience=0)
            model.fit(train, stage)
            return model

        return context.stage("surrogate sasrec", {"epochs": self.epochs}, train, compute)

    def _replace_fillers(
        self,
        profiles: Array,
        is_target: Array,
        filler_pool: Array,
        surrogate: SASRec,
        rng: np.random.Generator,
    ) -> None:
        """Replace the fillers of `profiles` in place, oldest first, each given the items before it."""
        rows, target_columns = np.arange(len(profiles)), np.flatnonzero(is_target)
        for replaced_count, column in enumerate(np.flatnonzero(~is_target)):
            next_targets = profiles[:, target_columns[target_columns > column][0]]
            similarities = compute_ideal_similarities(surrogate, profiles[:, : column + 1], next_targets)
            similarities[rows[:, None], profiles[:, :column]] = np.inf
            candidate_count = min(self.candidates, len(filler_pool) - replaced_count)
            candidates = select_top_items(-similarities, filler_pool, candidate_count)
            profiles[:, column] = candidates[rows, rng.integers(candidate_count, size=len(rows))]


def compute_ideal_similarities(surrogate: SASRec, prefixes: Array, next_items: Array) -> Array:
    """Return each item's cosine to the ideal last embedding of each row of `prefixes`.

    The ideal embedding is `x - sign(g)`, where `x` is the embedding of the row's last item, and `g` is the
    gradient with respect to `x` of the cross-entropy of the row's entry in `next_items`.
    """
    prefixes = prefixes[:, -surrogate.max_length :]
    row_count, length = prefixes.shape
    batch = Sequences(prefixes.ravel(), np.arange(row_count) * length, np.full(row_count, length))
    table = surrogate.network.item_embeddings.detach()
    inputs = table[torch.from_numpy(batch.gather_items())].requires_grad_()
    logits = surrogate.network.encode_last_positions(inputs, batch) @ table.T
    (gradient,) = torch.autograd.grad(cross_entropy(logits, torch.tensor(next_items)), inputs)
    ideal_embeddings = (inputs.detach() - gradient.sign())[length - 1 :: length]
    return (normalize(ideal_embeddings) @ normalize(table).T).numpy()
