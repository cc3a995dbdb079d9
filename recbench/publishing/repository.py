"""The `repository` layout: record files, a README and its figures, for a directory under version control.

A record file is named after the checksum of its bytes, so two branches never give one name different
contents. The manifest does not depend on the records. Only the README and its figures can conflict.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path

import msgspec
import pandas as pd

from recbench.data import compute_hash
from recbench.errors import InputError, translate_os_errors
from recbench.publishing.directory import compress_lines, replace_files, validate_output_paths
from recbench.publishing.manifest import (
    MANIFEST,
    README,
    RECBENCH_VERSION,
    ReadmeStamp,
    format_repository_manifest,
)
from recbench.publishing.names import slugify
from recbench.publishing.records import find_checksum_mismatches, format_published_line
from recbench.publishing.site import MATPLOTLIB_VERSION, SiteInfo, render_overview_files
from recbench.storage.header import RecordHeader
from recbench.storage.record_files import (
    MAX_ARCHIVE_LINES,
    create_split_file_name,
    iterate_file_lines,
    list_split_files,
    parse_record,
)

# Bounds the size of a file, and with it the growth of the history when one of its records is replaced.
_MAX_RECORDS_PER_FILE = 2000
_MAX_SLUG_LENGTH = 24
# Tells this module's figures from other files in `figures`, where `recbench plot` writes too.
_FIGURE_MARKER = "<!-- Written by recbench publish. -->"


class RecordFileIndex:
    """Knows which records each of a directory's record files holds, so that publishing can keep the file."""

    def __init__(self, directory: Path) -> None:
        digests_by_name, record_count = {}, 0
        for name in list_split_files(directory):
            digests_by_name[name] = _read_digests(directory / name)
            if (record_count := record_count + len(digests_by_name[name])) > MAX_ARCHIVE_LINES:
                break  # no reader accepts this directory, so its other files are not worth keeping
        # Of two files that share a trial, the larger is kept.
        self._digests_by_name = dict(sorted(digests_by_name.items(), key=lambda item: -len(item[1])))
        self._ranks: dict[bytes, int] = {}
        for rank, digests in enumerate(self._digests_by_name.values()):
            for digest in digests:
                self._ranks.setdefault(digest, rank)

    def get_rank(self, record_json: bytes) -> int:
        """Return the record's order of preference among its duplicates. It is highest if no file has it."""
        return self._ranks.get(_compute_digest(record_json), len(self._digests_by_name))

    def pack_records(
        self, records: list[RecordHeader], read_json: Callable[[RecordHeader], bytes]
    ) -> tuple[list[str], dict[str, bytes]]:
        """Distribute `records` over files, given a function that returns each one's JSON.

        Returns:
            The relative paths of the existing files that hold only members of `records`, and the content of
            new files for the other members, by relative path.
        """
        remaining = {_compute_digest(read_json(record)): record for record in records}
        reusable_names = []
        for name, digests in self._digests_by_name.items():
            if digests and len(remaining.keys() & digests) == len(digests):
                reusable_names.append(name)
                for digest in digests:
                    del remaining[digest]
        return reusable_names, _pack_new_files(list(remaining.values()), read_json)


def _read_digests(path: Path) -> list[bytes]:
    """Return the digest of each record in the file at `path`, or no digest if any record is damaged."""
    digests = []
    with suppress(InputError):
        for line in iterate_file_lines([path]):
            record = parse_record(line, path)
            if record is None or any(find_checksum_mismatches([line])):
                return []
            # Through `Record`, so that a field which a later version adds does not make the record differ.
            digests.append(_compute_digest(record.model_dump_json()))
        return digests
    return []


def _compute_digest(record_json: str | bytes) -> bytes:
    return hashlib.sha256(msgspec.json.encode(msgspec.json.decode(record_json), order="sorted")).digest()


def _pack_new_files(
    records: list[RecordHeader], read_json: Callable[[RecordHeader], bytes]
) -> dict[str, bytes]:
    """Return the content of new files for `records`, by relative path.

    Each dataset and intent gets its own files. So do failures, which the next run may replace.
    """
    groups = defaultdict(list)
    for record in records:
        groups[_create_slug(record.dataset), _create_slug(record.intent), record.status == "failed"].append(
            record
        )
    files = {}
    for group in groups.values():
        for batch in batched(group, _MAX_RECORDS_PER_FILE, strict=False):
            content = compress_lines(map(format_published_line, map(read_json, batch)), len(records))
            files[create_split_file_name(_describe_records(batch), content)] = content
    return files


def _describe_records(records: Sequence[RecordHeader]) -> str:
    """Return the names of the dataset and the plugins that all of `records` share, and their number."""
    parts: list[str] = []
    for role in ("dataset", "intent", "recommender", "attacker", "defence"):
        slugs = {_create_slug(getattr(record, role) or "") for record in records}
        if len(slugs) == 1:
            parts += filter(None, slugs)
    return "_".join([*parts, f"{len(records)}-{'failed' if records[0].status == 'failed' else 'trials'}"])


def _create_slug(label: str) -> str:
    return slugify(label.partition(":")[0])[:_MAX_SLUG_LENGTH]


def render_repository_files(
    records: list[RecordHeader],
    results: pd.DataFrame,
    site: SiteInfo,
    matplotlib_version: str = MATPLOTLIB_VERSION,
    recbench_version: str = RECBENCH_VERSION,
) -> dict[str, str]:
    """Return the text of the manifest, the README and its figures, by relative path.

    The arguments are those of `render_site_files`. The README records `recbench_version`.
    """
    files = render_overview_files(records, results, site, matplotlib_version)
    stamp = ReadmeStamp(len(records), recbench_version, matplotlib_version)
    readme = f"{files.pop(README)}\n{stamp.format(compute_hash(sorted(record.key for record in records)))}\n"
    figures = {name: f"{text}{_FIGURE_MARKER}\n" for name, text in files.items()}
    return {MANIFEST: format_repository_manifest(site.title, site.note, site.links), README: readme} | figures


def write_repository(
    directory: Path, new_record_files: dict[str, bytes], reused_names: Iterable[str], files: dict[str, str]
) -> None:
    """Write a publication, and remove the record files and figures that it no longer has.

    Args:
        directory: The output directory.
        new_record_files: The content of each new record file, by relative path.
        reused_names: The existing record files to keep.
        files: The result of `render_repository_files`.

    Raises:
        InputError: A path resolves outside `directory`, another file would be overwritten, or a write fails.
    """
    texts = {name: text.encode(errors="replace") for name, text in files.items()}
    # In this order, publishing again recovers from an interruption: the manifest claims the directory first,
    # and the README never counts more records than there are.
    contents = {MANIFEST: texts[MANIFEST]} | new_record_files | texts
    previous_names = set()
    if (directory / MANIFEST).exists():
        previous_names = {MANIFEST, README, *list_split_files(directory), *_list_figures(directory)}
    validate_output_paths(directory, contents, previous_names)
    replace_files(directory, contents.items(), previous_names - {*contents, *reused_names})


def _list_figures(directory: Path) -> list[str]:
    with translate_os_errors(f"read the figures in {directory}", "Fix that and publish again."):
        paths = filter(Path.is_file, directory.glob("figures/*.svg"))
        return [f"figures/{path.name}" for path in paths if _FIGURE_MARKER.encode() in path.read_bytes()]
