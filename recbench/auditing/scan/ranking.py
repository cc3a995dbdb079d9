"""The score and the reason of every account and item. Scores above 1 belong to a campaign."""

from collections import Counter

import numpy as np
import pandas as pd

from recbench.auditing.scan import descriptions
from recbench.auditing.scan.campaigns import get_min_evidence, sum_matched_evidence
from recbench.auditing.scan.findings import Findings
from recbench.data import Array


def rank_accounts_and_items(findings: Findings) -> pd.DataFrame:
    """Return `kind`, `id`, `score`, `group` and `reason` for the users and then the items, highest first."""
    return pd.concat([_rank_accounts(findings), _rank_items(findings)], ignore_index=True)


def _rank_accounts(findings: Findings) -> pd.DataFrame:
    """Score a member by its campaign's strength, times the share of the evidence that applies to it."""
    data, overlaps = findings.data, findings.overlaps
    scores, groups = np.zeros(data.n_users), np.zeros(data.n_users, np.int64)
    overlap_reasons = np.array(
        [descriptions.describe_overlap(findings, percent) for percent in range(101)], object
    )
    reasons = overlap_reasons[np.rint(100 * overlaps).astype(np.int64)]
    for number, campaign in enumerate(findings.campaigns, 1):
        shares = sum_matched_evidence(campaign.traits, campaign.entries) / campaign.evidence
        member_scores = 1 + campaign.strength * shares
        is_higher = member_scores > scores[campaign.users]
        users = campaign.users[is_higher]
        scores[users], groups[users] = member_scores[is_higher], number
        reasons[users] = descriptions.describe_members(
            findings, number, campaign, campaign.entries[is_higher]
        )
    return _create_table("user", data.user_ids, scores + overlaps, groups, reasons)


def _rank_items(findings: Findings) -> pd.DataFrame:
    """Score a target by its campaign's strength, discounted by its rank among that campaign's targets.

    Promoted and demoted items are ranked apart, since a campaign can hide one among many of the other.
    """
    data = findings.data
    scores = np.minimum(findings.item_evidence / get_min_evidence(data), 1)
    groups = np.zeros(data.n_items, np.int64)
    reasons = np.full(data.n_items, "No group of its accounts stands out.", object)
    reasons[scores > 0] = "Some of its accounts are alike, but they form no group of their own."
    for number, campaign in enumerate(findings.campaigns, 1):
        ranks = Counter[bool]()
        for target in campaign.targets:
            is_demoted = target.action.effect == "demotes"
            ranks[is_demoted] += 1
            relative_evidence = (1 + target.evidence) / (1 + campaign.targets[0].evidence)
            score = 1 + campaign.strength * relative_evidence / ranks[is_demoted]
            if score > scores[target.item]:
                scores[target.item], groups[target.item] = score, number
                reasons[target.item] = descriptions.describe_target(number, campaign, target)
    return _create_table("item", data.item_ids, scores, groups, reasons)


def _create_table(
    kind: str, ids: tuple[str, ...], scores: Array, groups: Array, reasons: Array
) -> pd.DataFrame:
    group_column = pd.arrays.IntegerArray(groups, mask=groups == 0)
    table = pd.DataFrame({"kind": kind, "id": ids, "score": scores, "group": group_column, "reason": reasons})
    return table.sort_values("score", ascending=False, kind="stable")
