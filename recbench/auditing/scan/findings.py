"""The scan of a log, and its result."""

from dataclasses import dataclass

from recbench.auditing.scan.actions import has_ratings, list_actions
from recbench.auditing.scan.campaigns import Campaign, find_campaigns
from recbench.auditing.scan.clock import Clock
from recbench.auditing.scan.overlap import compute_overlaps
from recbench.auditing.scan.signals import Signal, create_signals
from recbench.contracts.defence import Defence
from recbench.data import Array, Interactions, Loaded


@dataclass(frozen=True, eq=False)
class Findings:
    """What a scan found.

    Attributes:
        data: The log.
        clock: None if the log has no timestamps.
        has_ratings: Whether the values are ratings, and not counts or all equal.
        timeline: The signal that orders the entries in time, if there is one.
        campaigns: The strongest first. Reports number them from 1.
        overlaps: See `compute_overlaps`.
        item_evidence: For each item, the evidence in nats for its most anomalous group of accounts.
    """

    data: Interactions
    clock: Clock | None
    has_ratings: bool
    timeline: Signal | None
    campaigns: list[Campaign]
    overlaps: Array
    item_evidence: Array


def scan_log(loaded: Loaded, overlap_detector: Defence) -> Findings:
    """Find the campaigns in all entries of `loaded`. See `compute_overlaps` for `overlap_detector`."""
    data, clock, actions = loaded.interactions, Clock.from_log(loaded), list_actions(loaded)
    overlaps = compute_overlaps(data, actions, overlap_detector)
    signals = create_signals(loaded, clock, overlaps)
    campaigns, item_evidence = find_campaigns(data, actions, signals)
    timeline = next((signal for signal in signals if signal.is_temporal), None)
    return Findings(data, clock, has_ratings(actions), timeline, campaigns, overlaps, item_evidence)
