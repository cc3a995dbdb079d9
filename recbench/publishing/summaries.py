"""Brings the plugin descriptions in records up to date, since editing a docstring raises no revision."""

from contextlib import suppress

from recbench.errors import InputError
from recbench.registry.registry import Registry
from recbench.storage.record import Record


class SummaryUpdater:
    """Replaces the stored summary of each built-in plugin whose revision is the installed one."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._builtin_names = registry, registry.get_builtin_names()
        self._summaries: dict[tuple[str, str, int], str | None] = {}

    def update_record(self, record: Record) -> Record:
        """Return a copy of `record` with the installed summaries."""
        about = dict(record.about)
        for role in about.keys() & record.revisions.keys() & record.selectors.keys():
            key = role, record.selectors[role].partition(":")[0], record.revisions[role]
            if key not in self._summaries:
                self._summaries[key] = self._find_summary(*key)
            if (summary := self._summaries[key]) and summary != about[role].summary:
                about[role] = about[role].model_copy(update={"summary": summary})
        return record.model_copy(update={"about": about})

    def _find_summary(self, kind: str, name: str, revision: int) -> str | None:
        with suppress(InputError):
            if name in self._builtin_names:
                entry = self._registry.find_entry(kind, name)
                return entry.summary if entry.revision == revision else None
        return None
