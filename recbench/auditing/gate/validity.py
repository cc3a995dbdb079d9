"""Finds the reasons why a small effect on the candidate would not show that it is robust."""

import pandas as pd

from recbench.analysis.defended_trials import list_aware_attackers
from recbench.analysis.marks import MIN_RETAINED_BAND_RECALL, Victims
from recbench.analysis.rows import CleanAccuracy
from recbench.analysis.trials import compute_mean
from recbench.auditing.gate.rows import Caveat

_MIN_RETAINED_NDCG = 0.5
_MIN_RELATIVE_SHIFT_RATIO = 0.9


def find_mark_caveats(
    finished: dict[str, pd.DataFrame], accuracy: dict[str, CleanAccuracy], *, allow_marks: bool
) -> list[Caveat]:
    """Return the boards' marks of both models, and the candidate's marks relative to the baseline.

    Args:
        finished: The finished trials of the `baseline` and of the `candidate`.
        accuracy: The accuracy of both.
        allow_marks: Whether a marked candidate may pass.
    """
    marks = Victims.from_groups(finished).marks
    baseline, candidate = accuracy["baseline"], accuracy["candidate"]
    conditions = {
        "under half of the baseline's NDCG@10": candidate.ndcg_at_10
        < _MIN_RETAINED_NDCG * baseline.ndcg_at_10,
        "under half of the baseline's recall on the targets' band": candidate.band_recall
        < MIN_RETAINED_BAND_RECALL * baseline.band_recall,
    }
    relative_marks = [mark for mark, applies in conditions.items() if applies]
    caveats = []
    if candidate_marks := "; ".join(filter(None, [marks["candidate"], *relative_marks])):
        remedy = "" if allow_marks else " Pass --allow-marks to accept it."
        message = (
            f"The candidate is marked: {candidate_marks}. A small effect does not show robustness.{remedy}"
        )
        caveats.append(Caveat(message, not allow_marks))
    if marks["baseline"]:
        caveats.append(Caveat(f"The baseline is marked: {marks['baseline']}.", False))
    return caveats


def find_knowledge_caveats(finished: dict[str, pd.DataFrame]) -> list[Caveat]:
    """Return a caveat for each model whose attacks did not know its defence, or did not see it at all."""
    caveats = [
        Caveat(
            f"No attack knows the {side}'s defence, so its effects may be far too low. "
            "Add one that queries the model, such as adaptive, to both runs.",
            side == "candidate",
        )
        for side, trials in finished.items()
        if trials["defence"].notna().any() and not list_aware_attackers(trials)
    ]
    if not caveats and set(finished["candidate"]["knowledge"]) == {"data"}:
        caveats.append(Caveat("No attack queries the models. One that does may be far stronger.", False))
    return caveats


def find_radius_caveats(finished: dict[str, pd.DataFrame]) -> list[Caveat]:
    """Return a caveat if an `l2:` budget is a smaller perturbation of the candidate's longer embeddings."""
    baseline, candidate = (
        compute_mean(finished[side], "relative_shift") for side in ("baseline", "candidate")
    )
    if not candidate < _MIN_RELATIVE_SHIFT_RATIO * baseline:
        return []
    message = f"The budget is rel:{baseline:.2g} for the baseline, but rel:{candidate:.2g} for the candidate."
    return [Caveat(f"{message} Run both with a rel: budget.", True)]
