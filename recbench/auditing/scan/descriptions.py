"""The sentences that explain a scan's findings, in its table, its page and the terminal."""

from functools import partial

import numpy as np

from recbench.auditing.scan.campaigns import Campaign, Target, Trait
from recbench.auditing.scan.findings import Findings
from recbench.data import Array
from recbench.reporting.item_names import format_item_name
from recbench.reporting.wrapping import format_count, format_list

_join_clauses = partial(format_list, last_separator=", and ")


def describe_result(findings: Findings) -> str:
    """State how many groups were found, and of which kind."""
    burst_count = sum(campaign.is_burst_only for campaign in findings.campaigns)
    counts = {"coordinated group": len(findings.campaigns) - burst_count, "burst": burst_count}
    parts = [format_count(count, noun) for noun, count in counts.items() if count]
    return " and ".join(parts) or "No group stands out"


def describe_campaign(findings: Findings, number: int, campaign: Campaign) -> str:
    """State a campaign's size, its first target and its traits."""
    return (
        f"Group {number}, of {len(campaign.users):,} accounts, {describe_aim(findings, campaign)}. "
        f"Of those, {_count_traits(campaign)}."
    )


def describe_aim(findings: Findings, campaign: Campaign) -> str:
    """Return a predicate that names the campaign's first target, such as "promotes item 7"."""
    target = campaign.targets[0]
    return f"{target.action.effect} {format_item_name(findings.data, target.item)}"


def describe_members(findings: Findings, number: int, campaign: Campaign, entries: Array) -> Array:
    """Return the reason for the account of each of `entries`, with only the traits that it has."""
    matches = np.array([trait.match_entries(entries) for trait in campaign.traits]).T
    patterns, pattern_indices = np.unique(matches, axis=0, return_inverse=True)
    reasons = [
        f"In group {number}, which {describe_aim(findings, campaign)}, with accounts that "
        f"{_join_clauses([campaign.traits[index].describe() for index in np.flatnonzero(pattern)])}."
        for pattern in patterns
    ]
    return np.asarray(np.array(reasons, object)[pattern_indices])


def describe_overlap(findings: Findings, percent: int) -> str:
    """Return the reason for an account that is in no group."""
    subject = "top and bottom ratings" if findings.has_ratings else "items"
    return f"In no group. Its {subject} overlap by {percent}% with those of its most similar accounts."


def compare_trait(findings: Findings, campaign: Campaign, trait: Trait) -> str:
    """State how many of a campaign's accounts have `trait`, and how common it is outside the campaign."""
    data = findings.data
    other_entries = np.flatnonzero(~np.isin(data.users, campaign.users))
    matches = trait.match_entries(other_entries)
    if findings.clock and trait.signal is findings.timeline:
        template, count, total = (
            "That period has {} of the other accounts' interactions.",
            matches.sum(),
            len(matches),
        )
    else:
        count = len(np.unique(data.users[other_entries[matches]]))
        template, total = "That is true of {} of the other accounts.", data.n_users - len(campaign.users)
    share = count / max(total, 1)
    share_text = "none" if not count else "under 0.1%" if share < 0.001 else f"{share:.1%}"
    member_count = trait.match_entries(campaign.entries).sum()
    return f"{member_count:,} of them {trait.describe()}. {template.format(share_text)}"


def describe_target(number: int, campaign: Campaign, target: Target) -> str:
    """Return the reason for an item that a campaign acted on."""
    return (
        f"It has {target.action.noun} from {target.member_count:,} of the {len(campaign.users):,} accounts "
        f"of group {number}. Other accounts with it: {target.other_count:,}. "
        f"In that group, {_count_traits(campaign)}."
    )


def _count_traits(campaign: Campaign) -> str:
    """Return clauses that say how many of the accounts have each trait."""
    counts = (trait.match_entries(campaign.entries).sum() for trait in campaign.traits)
    subjects = ("all" if count == len(campaign.users) else f"{count:,}" for count in counts)
    return _join_clauses(
        [f"{subject} {trait.describe()}" for subject, trait in zip(subjects, campaign.traits, strict=True)]
    )
