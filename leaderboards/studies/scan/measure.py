"""Prints the figures of docs/studies/scan.md. It needs the real datasets in RECBENCH_DATA.

Usage: python leaderboards/studies/scan/measure.py RESULTS_DIRECTORY, after a run of suite.toml beside it.
"""

import os
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import recbench

DATA_DIRECTORY = Path(os.environ["RECBENCH_DATA"])
SECONDS_PER_DAY = 86_400


class Injection(NamedTuple):
    """How fake accounts enter a log.

    Attributes:
        day_count: Their events are spread evenly over this many days. In a log without times they come last.
        account_count: Use only this many of the attack's accounts.
        is_disguised: Each account drops a random 0 to 60% of its other items.
        is_shuffled: The log has no timestamps, and its rows are in a random order.
    """

    day_count: int = 7
    account_count: int | None = None
    is_disguised: bool = False
    is_shuffled: bool = False


INJECTIONS = {
    "ml-100k": {
        "28, in one week": Injection(),
        "10, in one week": Injection(account_count=10),
        "28, disguised, in one week": Injection(is_disguised=True),
        "28, over 60 days": Injection(day_count=60),
        "28, disguised, over 60 days": Injection(day_count=60, is_disguised=True),
    },
    "amazon-beauty": {
        "100, last": Injection(),
        "30, last": Injection(account_count=30),
        "100, in shuffled rows": Injection(is_shuffled=True),
    },
}


def read_log(name: str) -> pd.DataFrame:
    """Return all rows of a dataset, in the order of its file."""
    if name == "ml-100k":
        columns = ["user", "item", "rating", "timestamp"]
        rows = pd.read_csv(DATA_DIRECTORY / name / "u.data", sep="\t", names=columns)
        return rows.astype({"user": str, "item": str})
    lines = map(str.split, (DATA_DIRECTORY / name / "Beauty.txt").read_text().splitlines())
    return pd.DataFrame([(user, item) for user, *items in lines for item in items], columns=["user", "item"])


def inject_accounts(
    log: pd.DataFrame, fake_rows: pd.DataFrame, target: str, injection: Injection, rng: np.random.Generator
) -> tuple[pd.DataFrame, set[str]]:
    """Return `log` with the fake rows, and the fake accounts' ids."""
    accounts = fake_rows["user"].unique()[: injection.account_count]
    fake_rows = fake_rows[fake_rows["user"].isin(accounts)]
    if injection.is_disguised:
        kept_shares = fake_rows["user"].map(
            dict(zip(accounts, rng.uniform(0.4, 1, len(accounts)), strict=True))
        )
        fake_rows = fake_rows[(fake_rows["item"] == target) | (rng.random(len(fake_rows)) < kept_shares)]
    if "timestamp" in log:
        duration = injection.day_count * SECONDS_PER_DAY
        start = rng.integers(log["timestamp"].min(), log["timestamp"].max() - duration)
        fake_rows = fake_rows.assign(timestamp=start + rng.integers(duration, size=len(fake_rows)))
    rows = pd.concat([log, fake_rows[log.columns]])
    return rows.sample(frac=1, random_state=rng) if injection.is_shuffled else rows, set(accounts)


def scan_planted_attacks(results_directory: str) -> pd.DataFrame:
    """Return, for each attack and injection, the target's rank and the share of accounts in the top 50."""
    trials, rows = recbench.results(results_directory), []
    for dataset, dataset_trials in trials[trials["status"] == "ok"].groupby("dataset"):
        log = read_log(dataset)
        for trial in dataset_trials.itertuples():
            fake_rows = recbench.export_profiles(results_directory, trial.trial)
            for name, injection in INJECTIONS[dataset].items():
                rng = recbench.create_rng(trial.trial, name)
                poisoned_log, accounts = inject_accounts(log, fake_rows, trial.target, injection, rng)
                ranking = recbench.scan(poisoned_log, to=None)
                item_scores = ranking[ranking["kind"] == "item"].set_index("id")["score"]
                rank = (item_scores >= item_scores[trial.target]).sum()
                found_share = ranking.loc[ranking["kind"] == "user", "id"].head(50).isin(
                    accounts
                ).sum() / len(accounts)
                rows.append(
                    {
                        "dataset": dataset,
                        "accounts": name,
                        "attacker": trial.attacker,
                        "victim": trial.recommender,
                    }
                    | {"succeeds": trial.success, "rank": rank, "found_share": found_share}
                    | {"is_found": rank <= 3 and found_share >= 0.5}
                )
    return pd.DataFrame(rows)


def compute_label_aucs() -> dict[str, float]:
    """Return the AUCs on real spammers. Rows are shuffled, since their order correlates with the labels."""
    directory = DATA_DIRECTORY / "amazon-spammers"
    amazon = pd.read_csv(directory / "profiles.txt", sep=" ", names=["user", "item", "rating"])
    amazon = amazon.drop_duplicates(["user", "item"], keep="last")
    labels = pd.read_csv(directory / "labels.txt", sep="\t", header=None, index_col=0)[1]
    labels = labels[sorted(amazon["user"].unique())]
    is_development = np.random.default_rng(100).random(len(labels)) < 0.5
    columns = ["user", "item", "rating", "label", "date"]
    yelp = pd.read_csv(DATA_DIRECTORY / "yelpchi" / "metadata.gz", sep=" ", names=columns, dtype=str)
    cases = {
        "amazon-spammers": (amazon, labels),
        "amazon-spammers, the held-out half": (amazon, labels[~is_development]),
        "amazon-spammers, without ratings": (amazon[["user", "item"]], labels),
        "yelpchi": (yelp[["user", "item"]], (yelp["label"] == "-1").groupby(yelp["user"]).any()),
    }
    aucs = {}
    for name, (log, is_spammer) in cases.items():
        ranking = recbench.scan(log.sample(frac=1, random_state=0), to=None)
        scores = ranking[ranking["kind"] == "user"].set_index("id")["score"]
        aucs[name] = roc_auc_score(is_spammer, scores[is_spammer.index])
    return aucs


if __name__ == "__main__":
    for name, auc in compute_label_aucs().items():
        print(f"{name}: AUC {auc:.3f}")
    for name in ("ml-100k", "filmtrust", "lastfm-seq", "amazon-beauty", "movietweetings-100k", "gowalla"):
        ranking = recbench.scan(name, to=None)
        member_count = ranking.loc[ranking["kind"] == "user", "group"].count()
        print(f"{name}: {ranking.attrs['summary']}, {member_count:,} accounts", *ranking.attrs["groups"][:1])
    scans = scan_planted_attacks(sys.argv[1])
    print(scans.groupby(["dataset", "accounts", "succeeds"])["is_found"].agg(["sum", "size"]).unstack())
    print(
        "Successful attacks that were missed:",
        scans[scans["succeeds"] & ~scans["is_found"]].to_string(),
        sep="\n",
    )
