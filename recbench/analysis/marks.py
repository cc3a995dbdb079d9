"""Marks: the reasons why a small effect would not show that a recommender is robust."""

import math
from dataclasses import dataclass
from typing import Self

from recbench.analysis.trial_view import Trials, create_view
from recbench.analysis.trials import (
    compute_mean,
    drop_repeated_trials,
    find_defended,
    get_intent_terms,
    select_by_label,
    select_finished,
    select_trials,
    split_trials,
)

MAX_CONTROL_RATE = 0.25
MAX_TIED_SHARE = 0.5
MAX_COVERED_SHARE = 0.5
# Not zero, since even a model that avoids the band must list it for users who have rated all else.
MIN_BAND_SHARE = 0.002
MIN_RETAINED_BAND_RECALL = 0.5


@dataclass(frozen=True)
class Victims[T: Trials]:
    """The recommenders of one setting, or one recommender with each of its defences.

    Attributes:
        trials: Each recommender's trials, with any status.
        marks: Each recommender's marks, joined by semicolons, or None.
        pooled: The recommenders that pooled rows cover, and that determine which trials are required: those
            without marks, or all if none of those has a finished trial.
    """

    trials: dict[str, T]
    marks: dict[str, str | None]
    pooled: list[str]

    @classmethod
    def from_trials(cls, trials: T, *, spans_defences: bool = False) -> Self:
        """Group `trials` by recommender, and mark each.

        Args:
            trials: The trials of one setting, with any status.
            spans_defences: Whether `trials` may have several defences. A recommender is then marked by its
                undefended trials if it has any, and not by its control, which depends on the defence.
        """
        return cls.from_groups(split_trials(trials, "recommender"), spans_defences=spans_defences)

    @classmethod
    def from_groups(cls, groups: dict[str, T], *, spans_defences: bool = False) -> Self:
        """Mark each of `groups`. The arguments are those of `from_trials`."""
        finished = {name: select_finished(create_view(group)) for name, group in groups.items()}
        marks = {name: "; ".join(_find_marks(finished[name], spans_defences)) or None for name in groups}
        unmarked = [name for name in groups if not marks[name]]
        return cls(groups, marks, unmarked if any(len(finished[name]) for name in unmarked) else list(groups))

    @property
    def excluded_names(self) -> str | None:
        """The recommenders that are not pooled, joined by commas, or None."""
        return ", ".join(name for name in self.trials if name not in self.pooled) or None

    @property
    def pooled_marks(self) -> str | None:
        """The distinct marks of the pooled recommenders, or None. They have some only if all are marked."""
        return "; ".join(dict.fromkeys(filter(None, map(self.marks.get, self.pooled)))) or None

    def select_pooled(self, trials: T) -> T:
        """Return those of `trials` whose recommender is pooled."""
        return select_by_label(trials, "recommender", self.pooled) if self.excluded_names else trials


def _find_marks(finished: Trials, spans_defences: bool) -> list[str]:
    if not len(finished):
        return []
    if spans_defences and (is_undefended := ~find_defended(finished)).any():
        finished = select_trials(finished, is_undefended)
    one_per_seed = drop_repeated_trials(finished, ["seed"])
    judges_ranks = compute_mean(one_per_seed, "judges_ranks")
    if math.isnan(judges_ranks):  # protocol 1 compares every rating predictor with the item mean
        judges_ranks = math.isnan(compute_mean(one_per_seed, "test_rmse_clean"))
    baseline = "popularity" if judges_ranks else "the item mean"
    control_rate = compute_mean(drop_repeated_trials(finished, ["seed", "target"]), "control_success")
    is_share = get_intent_terms(one_per_seed).effect_is_share
    conditions = {
        f"no better than {baseline}": not compute_mean(one_per_seed, "baseline_margin") > 0,
        "never recommends the targets' band": compute_mean(finished, "band_share") < MIN_BAND_SHARE,
        "the defence halves the recall on the targets' band": compute_mean(finished, "band_recall")
        < MIN_RETAINED_BAND_RECALL * compute_mean(finished, "undefended_band_recall"),
        "the top k holds every unrated item; lower k": compute_mean(one_per_seed, "covered_share")
        > MAX_COVERED_SHARE,
        "declares explicit feedback but ignores ratings": compute_mean(finished, "reads_ratings") == 0,
        "unstable without any attack": not spans_defences and control_rate > MAX_CONTROL_RATE,
        # Ties far down a list freeze an item's rank there, but do not affect a share such as its exposure.
        "scores mostly tied": not is_share and compute_mean(one_per_seed, "tied_share") > MAX_TIED_SHARE,
    }
    return [mark for mark, applies in conditions.items() if applies]
