"""Groups of accounts that acted on the same item and are improbably alike."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recbench.auditing.scan.actions import Action
from recbench.auditing.scan.concentration import (
    MIN_GROUP_SIZE,
    Concentrations,
    compute_binomial_evidence,
    find_concentrations,
)
from recbench.auditing.scan.signals import Signal
from recbench.data import Array, Interactions

# A campaign needs this many nats more than the logarithm of the number of items.
_MIN_EXCESS_EVIDENCE = 10
_MAX_GROUPS_PER_ITEM = 3


class Trait(NamedTuple):
    """A range of a signal that holds too many of an item's entries. See `Concentrations`."""

    signal: Signal
    evidence: float
    low: float
    high: float

    def describe(self) -> str:
        """Return a predicate whose subject is "accounts"."""
        return self.signal.describe_range(self.low, self.high)

    def match_entries(self, entries: Array) -> Array:
        """Return a mask of the `entries` whose value is in the range."""
        values = self.signal.values[entries]
        return np.asarray((self.low <= values) & (values <= self.high))


class Target(NamedTuple):
    """An item that at least half of a campaign's accounts acted on.

    Attributes:
        member_count: The number of those accounts.
        other_count: The number of accounts outside the campaign that have the item, with any value.
        evidence: The log-likelihood ratio of `member_count`, given the item's rate among the other accounts.
    """

    item: int
    action: Action
    member_count: int
    other_count: int
    evidence: float


@dataclass(frozen=True, eq=False)
class Campaign:
    """A group of accounts.

    Attributes:
        users: The accounts' indices.
        entries: For each account, its entry for the item through which the group was found.
        traits: What the accounts share, the strongest first.
        targets: The items that they acted on, the most surprising first.
    """

    users: Array
    entries: Array
    traits: list[Trait]
    targets: list[Target]

    @property
    def evidence(self) -> float:
        """The summed evidence of the traits, in nats."""
        return sum(trait.evidence for trait in self.traits)

    @property
    def strength(self) -> float:
        """The geometric mean of the total weighted evidence and that per account.

        The total alone would rank a large audience that is slightly unusual above a small, blatant group.
        """
        evidence = sum(trait.signal.weight * trait.evidence for trait in self.traits)
        return evidence / math.sqrt(len(self.users))

    @property
    def is_burst_only(self) -> bool:
        """True if the accounts share only their timing, as the audience of a launch does too."""
        return all(trait.signal.is_temporal for trait in self.traits)


def get_min_evidence(data: Interactions) -> float:
    """Return the evidence in nats from which a group is reported."""
    return math.log(data.n_items) + _MIN_EXCESS_EVIDENCE


def find_campaigns(
    data: Interactions, actions: list[Action], signals: list[Signal]
) -> tuple[list[Campaign], Array]:
    """Return the campaigns, the strongest first, and the evidence for each item's most anomalous group.

    An item that has a group is scanned again without it, for further waves. A group is dropped if half of its
    accounts are in campaigns with more evidence.
    """
    is_remaining = np.ones(len(data), bool)
    groups, item_evidence = list[_Group](), np.zeros(data.n_items)
    for _ in range(_MAX_GROUPS_PER_ITEM):
        new_groups, evidence = _find_groups(data, actions, signals, is_remaining)
        item_evidence = np.maximum(item_evidence, evidence)
        if not new_groups:
            break
        groups += new_groups
        entries = np.concatenate([group.entries for group in new_groups])
        is_remaining &= np.isin(data.items, data.items[entries])
        is_remaining[entries] = False

    campaigns, is_assigned = [], np.zeros(data.n_users, bool)
    for _, entries, traits in sorted(groups, key=lambda group: -group.evidence):
        users = data.users[entries]
        if is_assigned[users].mean() < 0.5:
            is_assigned[users] = True
            campaigns.append(Campaign(users, entries, traits, _find_targets(data, users, actions)))
    return sorted(campaigns, key=lambda campaign: -campaign.strength), item_evidence


def sum_matched_evidence(traits: list[Trait], entries: Array) -> Array:
    """Return, for each of `entries`, the summed evidence of the traits that it has."""
    return np.asarray(sum(trait.evidence * trait.match_entries(entries) for trait in traits))


class _Group(NamedTuple):
    """Some entries of one item, and what their accounts share."""

    evidence: float
    entries: Array
    traits: list[Trait]


def _find_groups(
    data: Interactions, actions: list[Action], signals: list[Signal], entry_mask: Array
) -> tuple[list[_Group], Array]:
    """Return each item's best group within `entry_mask` if it is significant, and every item's evidence."""
    hypotheses = [
        (action, _scan_signals(data, signals, first_signal, entry_mask & action.entry_mask))
        for action in actions
        for first_signal in signals
    ]
    evidence = np.array([sum(ranges.evidence for ranges in results) for _, results in hypotheses])
    item_evidence = evidence.max(axis=0)
    items = np.flatnonzero(item_evidence >= get_min_evidence(data))
    all_entries = np.flatnonzero(entry_mask & np.isin(data.items, items))
    all_entries = all_entries[np.argsort(data.items[all_entries], kind="stable")]
    starts = data.items[all_entries].searchsorted(items)
    groups = []
    for item, entries in zip(items, np.split(all_entries, starts)[1:], strict=True):
        action, results = hypotheses[evidence[:, item].argmax()]
        traits = [
            Trait(signal, ranges.evidence[item], ranges.low[item], ranges.high[item])
            for signal, ranges in zip(signals, results, strict=True)
            if ranges.evidence[item] > 0
        ]
        traits.sort(key=lambda trait: -trait.evidence)
        is_member = action.entry_mask[entries] & (
            2 * sum_matched_evidence(traits, entries) >= item_evidence[item]
        )
        if is_member.sum() >= MIN_GROUP_SIZE:
            groups.append(_Group(item_evidence[item], entries[is_member], traits))
    return groups, item_evidence


def _scan_signals(
    data: Interactions, signals: list[Signal], first_signal: Signal, entry_mask: Array
) -> list[Concentrations]:
    """Return the ranges of each of `signals`. All but `first_signal` are scanned within its ranges."""

    def scan_entries(signal: Signal, mask: Array) -> Concentrations:
        return find_concentrations(signal.ranked.select(mask), data.n_items, signal.rule)

    ranges, values = scan_entries(first_signal, entry_mask), first_signal.values
    in_range = entry_mask & (ranges.low[data.items] <= values) & (values <= ranges.high[data.items])
    return [ranges if signal is first_signal else scan_entries(signal, in_range) for signal in signals]


def _find_targets(data: Interactions, users: Array, actions: list[Action]) -> list[Target]:
    """Return each item that half of `users` acted on, with the first of `actions` that half of them took."""
    entries = np.concatenate([np.arange(data.indptr[user], data.indptr[user + 1]) for user in users])
    items, item_indices, counts = np.unique(data.items[entries], return_inverse=True, return_counts=True)
    other_counts = data.item_counts[items] - counts
    other_shares = (other_counts + 0.5) / (data.n_users - len(users) + 1)
    targets: dict[int, Target] = {}
    for action in actions:
        counts = np.bincount(item_indices[action.entry_mask[entries]], minlength=len(items))
        evidence = compute_binomial_evidence(counts, np.array(len(users)), other_shares)
        for index in np.flatnonzero(2 * counts >= len(users)):
            target = Target(int(items[index]), action, counts[index], other_counts[index], evidence[index])
            targets.setdefault(target.item, target)
    return sorted(targets.values(), key=lambda target: -target.evidence)
