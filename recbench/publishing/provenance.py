"""Lists the datasets, plugins and environments that produced a set of records."""

import json
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any, Self

from recbench.analysis.results import ROLES, normalize_records
from recbench.analysis.rows import group_rows
from recbench.publishing.names import create_anchor, get_base_name, get_selector
from recbench.registry.selectors import parse_selector
from recbench.storage.header import RecordHeader
from recbench.storage.record import PluginMetadata


@dataclass(frozen=True)
class PluginEntry:
    """One version of a dataset or plugin. A dataset's `version` is the fingerprint of its split."""

    kind: str
    label: str
    version: str
    summary: str
    citation: str
    file: str | None
    revision: int | None
    settings: dict[str, str]


@dataclass(frozen=True)
class PluginCard:
    """The description of all `versions` of one dataset or plugin. Its name links to `anchor`."""

    anchor: str
    name: str
    summaries: list[str]
    citations: list[str]
    versions: list[PluginEntry]


@dataclass(frozen=True)
class EnvironmentEntry:
    """A device, a processor and package versions, and the number of trials that ran on them."""

    properties: dict[str, str]
    trial_count: int


@dataclass(frozen=True)
class Provenance:
    """The page model of `plugins.html`. `plugins` are sorted by kind and label."""

    plugins: list[PluginEntry]
    environments: list[EnvironmentEntry]

    @classmethod
    def from_records(cls, records: list[RecordHeader]) -> Self:
        """Collect each distinct version of a dataset or plugin, and each distinct environment."""
        entries: dict[tuple[int, str, str], PluginEntry] = {}
        for record in normalize_records(records):
            for role_index, role in enumerate(ROLES):
                if (label := getattr(record, role)) and (
                    key := (role_index, label, record.versions[role])
                ) not in entries:
                    entries[key] = _create_plugin_entry(record, role)
        setup_counts = Counter((record.device, tuple(record.environment.items())) for record in records)
        counts: Counter[str] = Counter()
        for (device, environment), count in setup_counts.items():
            counts[json.dumps({"device": device} | dict(environment), sort_keys=True)] += count
        environments = [EnvironmentEntry(json.loads(text), count) for text, count in sorted(counts.items())]
        return cls([entries[key] for key in sorted(entries)], environments)

    @property
    def cards_by_kind(self) -> dict[str, list[PluginCard]]:
        """For each kind, a card for each plugin or dataset."""
        groups = group_rows(self.plugins, lambda entry: create_anchor(entry.kind, entry.label))
        cards = (
            PluginCard(
                anchor,
                get_base_name(entries[0].label),
                list(dict.fromkeys(entry.summary for entry in entries if entry.summary)),
                list(dict.fromkeys(entry.citation for entry in entries if entry.citation)),
                entries,
            )
            for anchor, entries in groups.items()
        )
        return group_rows(cards, lambda card: card.versions[0].kind)

    @property
    def dataset_selectors(self) -> list[str]:
        """What to pass to `--dataset` for each dataset."""
        labels = (entry.label for entry in self.plugins if entry.kind == "dataset")
        return list(dict.fromkeys(map(get_selector, labels)))

    def to_manifest_fields(self) -> dict[str, Any]:
        """Return the manifest's `plugins` and `environments`."""
        return {
            "plugins": list(map(asdict, self.plugins)),
            "environments": [entry.properties | {"trials": entry.trial_count} for entry in self.environments],
        }


def _create_plugin_entry(record: RecordHeader, role: str) -> PluginEntry:
    metadata = record.about.get(role) or PluginMetadata()
    _, parameters = parse_selector(record.selectors.get(role, ""))
    if role == "attacker" and record.request and record.request.queries:
        parameters["--queries"] = str(record.request.queries)
    return PluginEntry(
        kind=role,
        label=getattr(record, role),
        version=record.versions[role],
        summary=metadata.summary,
        citation=metadata.citation,
        file=metadata.file,
        revision=record.revisions.get(role),
        settings=parameters,
    )
