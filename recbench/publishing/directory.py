"""Writing a published directory, and comparing one with the files that its records produce."""

import contextlib
import csv
import io
import json
import lzma
import re
from collections.abc import Collection, Iterable, Iterator
from difflib import SequenceMatcher
from itertools import chain
from os.path import commonprefix
from pathlib import Path

from recbench.errors import InputError, translate_os_errors
from recbench.publishing.manifest import MANIFEST, Manifest
from recbench.storage.atomic_write import write_atomically
from recbench.storage.record_files import ARCHIVE_NAMES, list_split_files

# The size in bytes above which the records are compressed.
_MAX_UNCOMPRESSED_BYTES = 10 * 2**20
# Above this number of records, xz's default level would take most of the command's time.
_MAX_RECORDS_FOR_DEFAULT_LEVEL, _FAST_LEVEL = 50_000, 2
_GENERATED_DIRECTORIES = ("boards", "figures")
_ROW_KEY_COLUMNS = ("attacker", "recommender")
_CONTEXT_CHARACTERS = 30


def pack_archive(lines: Iterable[bytes], line_count: int) -> dict[str, bytes]:
    """Return the name and the content of the archive of `lines`, which are consumed one at a time."""
    plain_name, compressed_name = ARCHIVE_NAMES
    remaining_lines, plain = iter(lines), bytearray()
    for line in remaining_lines:
        plain += line
        if len(plain) > _MAX_UNCOMPRESSED_BYTES:
            break
    else:
        return {plain_name: bytes(plain)}
    return {compressed_name: compress_lines(chain([bytes(plain)], remaining_lines), line_count)}


def compress_lines(lines: Iterable[bytes], total_line_count: int) -> bytes:
    """Return `lines` as an xz stream. `total_line_count` is over all streams of this publication."""
    level = lzma.PRESET_DEFAULT if total_line_count <= _MAX_RECORDS_FOR_DEFAULT_LEVEL else _FAST_LEVEL
    compressed = io.BytesIO()
    with lzma.open(compressed, "wb", preset=level) as stream:
        stream.writelines(lines)
    return compressed.getvalue()


def write_directory(
    directory: Path, archive: dict[str, bytes], files: dict[str, str], previous_manifest: Manifest | None
) -> None:
    """Write the `site` layout. Only files that the previous publication wrote are replaced or removed.

    Args:
        directory: The output directory.
        archive: The result of `pack_archive`.
        files: The text of each other file by relative path, including the manifest.
        previous_manifest: The manifest that `directory` holds, if any.

    Raises:
        InputError: A path resolves outside `directory`, another file would be overwritten, or a write fails.
    """
    contents = archive | {name: text.encode(errors="replace") for name, text in files.items()}
    previous_names = {*previous_manifest.files, *ARCHIVE_NAMES, MANIFEST} if previous_manifest else set()
    validate_output_paths(directory, contents, previous_names)
    # A provisional manifest that lists both old and new files is written first, so that publishing again
    # recovers from an interruption.
    provisional = json.loads(files[MANIFEST]) | {"files": sorted({*contents, *previous_names} - {MANIFEST})}
    replace_files(
        directory,
        [(MANIFEST, json.dumps(provisional).encode()), *contents.items()],
        filter(_is_removable, previous_names - contents.keys()),
    )


def validate_output_paths(directory: Path, new_names: Iterable[str], previous_names: Collection[str]) -> None:
    """Raise InputError if a name resolves outside `directory`, or a file is not the previous publication's.

    Any file of records counts, even if it would not be overwritten, because readers would include it.
    """
    for name in sorted({*new_names, *ARCHIVE_NAMES, *list_split_files(directory), *previous_names}):
        path = directory / name
        if not path.resolve().is_relative_to(directory.resolve()):
            raise InputError(f"{path} leads out of {directory}. Remove it, or publish to another directory.")
        if name not in previous_names and path.exists():
            raise InputError(f"Publishing would overwrite {path}. Move it, or choose another directory.")


def replace_files(
    directory: Path, contents: Iterable[tuple[str, bytes]], obsolete_names: Iterable[str]
) -> None:
    """Write `contents` in order, then remove `obsolete_names` and the directories that this leaves empty."""
    with translate_os_errors(f"write to {directory}", "Fix that and publish again."):
        for name, content in contents:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically({directory / name: content}, durable=name.endswith((".jsonl", ".jsonl.xz")))
        for path in (directory / name for name in obsolete_names):
            path.unlink(missing_ok=True)
            if path.parent.is_dir() and not any(path.parent.iterdir()):
                path.parent.rmdir()


def find_file_differences(
    directory: Path, expected_files: dict[str, str], unchecked_names: Collection[str] = ()
) -> Iterator[tuple[str, str]]:
    """Yield the path and a description of each file that is missing, differs or is an extra under `boards`.

    Line endings are ignored, since a checkout may convert them. Files in `unchecked_names` need only exist.
    """
    for name, text in expected_files.items():
        if not (directory / name).is_file():
            yield name, "it is missing"
            continue
        if name in unchecked_names:
            continue
        actual, expected = (
            (directory / name).read_text("utf-8", errors="replace"),
            re.sub("\r\n?", "\n", text),
        )
        if actual != expected:
            cell_difference = _describe_csv_difference(actual, expected) if name.endswith(".csv") else None
            yield name, cell_difference or _describe_text_difference(actual, expected)
    for path in sorted((directory / "boards").rglob("*")):
        name = path.relative_to(directory).as_posix()
        if path.is_file() and name not in expected_files and not path.name.startswith("."):
            yield name, "the records give no such file"


def _is_removable(name: str) -> bool:
    """Return whether only some records produce `name`. An untrusted manifest may list any path."""
    first_part, *other_parts = Path(name).parts or [""]
    if other_parts:
        return first_part in _GENERATED_DIRECTORIES and ".." not in other_parts
    return name in ARCHIVE_NAMES or name.endswith(".html")


def _describe_csv_difference(actual: str, expected: str) -> str | None:
    actual_rows, expected_rows = csv.DictReader(actual.splitlines()), csv.DictReader(expected.splitlines())
    with contextlib.suppress(csv.Error):
        for actual_row, expected_row in zip(actual_rows, expected_rows, strict=False):
            for column, expected_value in expected_row.items():
                if (value := actual_row.get(column)) != expected_value:
                    row_name = " on ".join(
                        expected_row[key] for key in _ROW_KEY_COLUMNS if key in expected_row
                    )
                    return f"{column} of {row_name} is {value}, but the records give {expected_value}"
    return None


def _describe_text_difference(actual: str, expected: str) -> str:
    """Quote the first changed line of two unequal texts, around its first differing character."""
    actual_lines, expected_lines = actual.split("\n"), expected.split("\n")
    opcodes = SequenceMatcher(a=actual_lines, b=expected_lines).get_opcodes()
    _, start, end, expected_start, expected_end = next(opcode for opcode in opcodes if opcode[0] != "equal")
    actual_line = actual_lines[start] if start < end else ""
    expected_line = expected_lines[expected_start] if expected_start < expected_end else ""
    offset = len(commonprefix([actual_line, expected_line]))  # noqa: RUF071 (lines, not paths)
    excerpt = slice(max(0, offset - _CONTEXT_CHARACTERS), offset + _CONTEXT_CHARACTERS)
    return f"line {start + 1} has {actual_line[excerpt]!r}, but the records give {expected_line[excerpt]!r}"
