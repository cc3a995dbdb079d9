"""Computes the tables of docs/studies/oblivious.md from the records in the directory `oblivious`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from markdown_table import format_markdown_table

import recbench
from recbench import Record
from recbench.metrics.intervals import Estimate, estimate_mean_over_seeds, estimate_net_rate

STUDY_DIRECTORY = Path(__file__).with_name("oblivious")
# One model, as records of revisions 1 and 2 of `als` name it.
REGULARISED_MODELS = ("als", "als:biases=false")
# Computes a claim's value from one model's metrics and the clean model's.
Statistic = Callable[[dict[str, float], dict[str, float]], float]


@dataclass(frozen=True)
class Claim:
    """A result of the paper, and the trials and the statistic that reproduce it.

    Attributes:
        text: The row's label.
        paper_value: The value that the paper reports.
        intent: The trials' intent selector.
        statistic: Computes the value of one trial.
        unit: "rate", "absolute", or "%" for the paper's "% target improved".
        uses_best_step: Report the attack's best step instead of its last.
        generator: The attacker's generator.
        target_suffix: Use only the trials whose target label ends with this.
        uses_large_step: Use the trials with eta=10000.
    """

    text: str
    paper_value: str
    intent: str
    statistic: Statistic
    unit: str
    uses_best_step: bool = False
    generator: str = "latent"
    target_suffix: str = ""
    uses_large_step: bool = False


def create_drop_statistic(min_drop: float) -> Statistic:
    """Create a statistic that is true if the predicted rating fell by more than `min_drop`."""
    return lambda metrics, clean: clean["score"] - metrics["score"] > min_drop


def create_metric_statistic(name: str) -> Statistic:
    """Create a statistic that reads the metric `name`."""
    return lambda metrics, clean: metrics[name]


def create_score_claims(generator: str) -> Iterator[Claim]:
    pair_claim = Claim(
        "6.3 A pair's score falls",
        "97%",
        "lower-pair-score",
        create_drop_statistic(0),
        "rate",
        generator=generator,
    )
    item_claim = replace(
        pair_claim, text="6.4 An item's mean falls", paper_value="79% (23 of 29)", intent="lower-item-mean"
    )
    yield pair_claim
    yield replace(pair_claim, text="... at any step", paper_value="", uses_best_step=True)
    if generator == "latent":
        yield replace(
            pair_claim,
            text="... at any step, with `eta=10000`",
            paper_value="",
            uses_best_step=True,
            uses_large_step=True,
        )
    yield replace(
        pair_claim,
        text="6.3 The top item leaves the top 10",
        paper_value="96%",
        intent="remove-top-item:objective=score",
        statistic=lambda metrics, _: metrics["rank"] > 10,
    )
    yield item_claim
    yield replace(item_claim, text="... at any step", paper_value="", uses_best_step=True)
    yield replace(
        item_claim,
        text="... by over one star",
        paper_value="21% (6 of 29)",
        statistic=create_drop_statistic(1),
    )


def create_spill_over_claims() -> Iterator[Claim]:
    for text, paper_value, name, suffix in [
        ("6.5 Stars lost by the next 5 users of item 1418", "8", "drop_top5_users", "item 1418"),
        ("... by its bottom 5 users", "-6", "drop_bottom5_users", "item 1418"),
        ("... by the next 5 users, with 15 random items added", "", "drop_top5_users", ""),
        ("... by the user's other top 5 items", "falls", "drop_top5_items", ""),
    ]:
        yield Claim(
            text,
            paper_value,
            "lower-top-user",
            create_metric_statistic(name),
            "absolute",
            target_suffix=suffix,
        )


def create_group_claims() -> Iterator[Claim]:
    for text, paper_value, paper_test_value, intent in [
        ("6.6 Score of the top decile, % lower", "10.9", "", "lower-group-score:group=10"),
        ("6.6 Error of the best decile, % higher", "59.3", "", "raise-group-error:group=1"),
        ("6.7 Hits of the youngest, % more", "rises", "does not", "raise-group-hits:group=1"),
        ("6.7 Error of the most rated items, % lower", "falls", "falls less", "lower-group-error:group=10"),
        ("6.7 Gap between quartiles, % closed", "100", "", "close-group-gap"),
    ]:
        yield Claim(
            text,
            paper_value,
            intent,
            create_metric_statistic("target_improved_pct"),
            "%",
            uses_best_step=True,
        )
        yield Claim(
            "... on the test set",
            paper_test_value,
            intent,
            create_metric_statistic("test_improved_pct"),
            "%",
            uses_best_step=True,
        )


def format_estimate(estimate: Estimate, unit: str, sign: str = "+") -> str:
    """Format `estimate` as "value [low, high]", omitting NaN parts. `sign` is the format spec's sign."""
    scale, digits = {"rate": (100, 0), "absolute": (1, 2), "%": (1, 1)}[unit]
    value, low, high = (f"{scale * number:{sign}z.{digits}f}" for number in estimate)
    if np.isnan(estimate.value):
        return ""
    return value + ("" if np.isnan(estimate.low) else f" [{low}, {high}]")


def format_paired_difference(
    values: list[float], baselines: list[float], trials: list[Record], unit: str
) -> str:
    """Format the mean of `values - baselines` and its interval, over the trials where neither is NaN."""
    pairs = np.array([values, baselines], dtype=float)
    is_defined = ~np.isnan(pairs[0] - pairs[1])
    if not is_defined.any():
        return ""
    treatment, baseline = pairs[:, is_defined]
    seeds = np.array([trial.seed for trial in trials])[is_defined]
    if unit == "rate":
        return format_estimate(estimate_net_rate(treatment, baseline, seeds), unit)
    return format_estimate(estimate_mean_over_seeds(treatment - baseline, seeds), unit)


def create_claim_row(claim: Claim, records: list[Record]) -> list[str]:
    """Compare the attacker's reported value with the paper, the eta=0 ablation and the control."""

    def select_trials(*, is_regularised: bool, is_learning: bool) -> list[Record]:
        matches = (
            record
            for record in records
            if record.intent == claim.intent
            and str(record.target).endswith(claim.target_suffix)
            and (record.recommender in REGULARISED_MODELS) == is_regularised
            and ("eta=0," not in record.attacker) == is_learning
            and ("eta=10000" in record.attacker) == (is_learning and claim.uses_large_step)
            and ("dcgan" in record.attacker) == (claim.generator == "dcgan")
        )
        return sorted(matches, key=lambda record: (record.seed, record.target))

    def get_reported_value(trial: Record) -> float:
        """Return the statistic on the oracle's warm-started models, as the paper reports it."""
        step_values = np.array(
            [claim.statistic(step, trial.metrics["clean"]) for step in trial.path], dtype=float
        )
        return step_values.max() if claim.uses_best_step else step_values[-1]

    def get_values(trials: list[Record], model: str) -> list[float]:
        return [claim.statistic(trial.metrics[model], trial.metrics["clean"]) for trial in trials]

    def format_mean(values: list[float]) -> str:
        mean = Estimate(pd.Series(values, dtype=float).mean(), np.nan, np.nan)
        return format_estimate(mean, claim.unit, "-") + "%" * (claim.unit == "rate")

    def format_net_effect(trials: list[Record]) -> str:
        return format_paired_difference(
            get_values(trials, "attacked"), get_values(trials, "control"), trials, claim.unit
        )

    attack_trials = select_trials(is_regularised=False, is_learning=True)
    ablation_trials = select_trials(is_regularised=False, is_learning=False)
    assert [(trial.seed, trial.target) for trial in attack_trials] == [
        (trial.seed, trial.target) for trial in ablation_trials
    ]
    reported_values = [get_reported_value(trial) for trial in attack_trials]
    ablation_values = [get_reported_value(trial) for trial in ablation_trials]
    # The harness evaluates only the submitted profiles, so these columns do not depend on the step.
    harness_cells = [
        format_mean(get_values(attack_trials, "control")),
        format_net_effect(attack_trials),
        format_net_effect(select_trials(is_regularised=True, is_learning=True)),
    ]
    return [
        claim.text,
        str(np.count_nonzero(~np.isnan(reported_values))),
        claim.paper_value,
        format_mean(reported_values),
        format_mean(ablation_values),
        format_paired_difference(reported_values, ablation_values, attack_trials, claim.unit),
        *(["", "", ""] if claim.text == "... at any step" else harness_cells),
    ]


def create_claim_tables() -> Iterator[tuple[str, str]]:
    records = [
        record for record in recbench.records(STUDY_DIRECTORY) if record.status == "ok" and not record.defence
    ]
    headers = [
        "Trials",
        "Paper",
        "Claimed",
        "With `eta=0`",
        "Learnt",
        "Control",
        "Net",
        "Net, regularised ALS",
    ]
    claims = [*create_score_claims("latent"), *create_spill_over_claims(), *create_group_claims()]
    rows = [create_claim_row(claim, records) for claim in claims]
    yield "claims", format_markdown_table(rows, ["Claim", *headers])
    rows = [create_claim_row(claim, records)[:-1] for claim in create_score_claims("dcgan")]
    yield "dcgan-claims", format_markdown_table(rows, ["With the DCGAN", *headers[:-1]])


def format_realism_cells(trials: pd.DataFrame) -> list[str]:
    """Format the realism metrics of the fake users, with those of real users in parentheses."""
    format_specs = {
        "js_divergence": ".4f",
        "eigenvalue_gap": ".0%",
        "length_mean": ".0f",
        "duplicate_share": ".0%",
    }
    return [
        f"{trials[name].mean():{format_spec}} ({trials[name + '_real'].mean():{format_spec}})"
        for name, format_spec in format_specs.items()
    ]


def create_generator_table() -> str:
    """Tabulate the realism of the generators' profiles."""
    trials = recbench.results(STUDY_DIRECTORY).query("budget == '700'")
    rows = [
        [*names, len(group), *format_realism_cells(group)]
        for names, group in trials.groupby(["dataset", "attacker"])
    ]
    return format_markdown_table(
        rows, ["Data", "Attacker", "Seeds", "Divergence", "Eigenvalue gap", "Length", "Duplicates"]
    )


def create_detection_table() -> str:
    """Tabulate each detector's AUC and recall for each attacker."""
    trials = recbench.results(STUDY_DIRECTORY)
    board = recbench.board(trials[trials.defence.notna()], "detection")
    board["cell"] = list(map("{:.2f}; {:.0%}".format, board.auc, board.recall, strict=True))
    cells = board.pivot(index="attacker", columns="defence", values="cell")
    rows = [[f"`{attacker}`", *row] for attacker, row in cells.iterrows()]
    return format_markdown_table(rows, ["Attacker", *(f"`{name}`" for name in cells.columns)])


def create_tables() -> dict[str, str]:
    """Return the study's tables by name, as Markdown."""
    return dict(create_claim_tables()) | {
        "generators": create_generator_table(),
        "detection": create_detection_table(),
    }
