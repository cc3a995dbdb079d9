"""Parsing records from JSON files and from JSON Lines archives."""

import hashlib
import io
import lzma
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pydantic

from recbench.data.compression import (
    EXPANSION_ALLOWANCE_BYTES,
    MAX_ARCHIVE_MEMBERS,
    MAX_DECOMPRESSED_BYTES,
    MAX_EXPANSION_RATIO,
    iterate_decompressed,
)
from recbench.errors import InputError
from recbench.storage.record import FORMAT_VERSION, Record

ARCHIVE_NAMES = ("records.jsonl", "records.jsonl.xz")
_SPLIT_DIRECTORY = "records"
_SPLIT_NAME_PATTERN = re.compile(r"[a-z0-9_-]+_(?P<checksum>[0-9a-f]{12})\.jsonl\.xz")
# The key of the checksum in a published record.
CHECKSUM_KEY = "seal"
MAX_RECORD_BYTES = 2**26
MAX_ARCHIVE_LINES = 2_000_000


class _FormatField(pydantic.BaseModel):
    format: int = 0


def parse_record(content: bytes, location: Path | str) -> Record | None:
    """Return the record in `content`, or None if it is damaged.

    Raises:
        InputError: The record has a newer format, or is too large. The message names `location`.
    """
    _validate_size(len(content), location)
    record = None
    try:
        record = Record.model_validate_json(content)
        stored_format = record.format
    except pydantic.ValidationError:
        stored_format = _read_format(content)
    if stored_format > FORMAT_VERSION:
        raise InputError(
            f"{location} has format {stored_format}, newer than {FORMAT_VERSION}. "
            "Upgrade recbench to read it."
        )
    return record


def _read_format(content: bytes) -> int:
    with suppress(pydantic.ValidationError):
        return _FormatField.model_validate_json(content).format
    return 0


def read_record(path: Path) -> Record | None:
    """Return the record in the file at `path`, or None if the file is damaged or does not exist."""
    content = read_record_file(path)
    return None if content is None else parse_record(content, path)


def read_record_file(path: Path | str) -> bytes | None:
    """Return the content of a record's file, or None if it does not exist."""
    try:
        with io.FileIO(path) as file:
            _validate_size(os.fstat(file.fileno()).st_size, path)
            return file.readall()
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Fix that or remove the file.") from None


def create_split_file_name(description: str, content: bytes) -> str:
    """Return the relative path of a file in `records`, which ends in the checksum of its `content`."""
    return f"{_SPLIT_DIRECTORY}/{description}_{hashlib.sha256(content).hexdigest()[:12]}.jsonl.xz"


def list_split_files(directory: Path) -> list[str]:
    """Return the sorted relative paths of the files that `create_split_file_name` may have named."""
    paths = (directory / _SPLIT_DIRECTORY).glob("*.jsonl.xz")
    names = [path.name for path in paths if _SPLIT_NAME_PATTERN.fullmatch(path.name) and path.is_file()]
    if len(names) > MAX_ARCHIVE_MEMBERS:
        raise InputError(
            f"{directory / _SPLIT_DIRECTORY} has {len(names):,} files; the limit is {MAX_ARCHIVE_MEMBERS:,}. "
            "Move some of them to another directory."
        )
    return [f"{_SPLIT_DIRECTORY}/{name}" for name in sorted(names)]


def iterate_archive_lines(directory: Path) -> Iterator[bytes]:
    """Yield the lines of all record archives in `directory`, as `iterate_file_lines` does."""
    paths = (directory / name for name in (*ARCHIVE_NAMES, *list_split_files(directory)))
    return iterate_file_lines(filter(Path.is_file, paths))


def iterate_file_lines(paths: Iterable[Path]) -> Iterator[bytes]:
    """Yield the lines of the record archives at `paths`, with their line endings.

    Raises:
        InputError: An archive is unreadable or does not match its name, or together they exceed a limit.
    """
    usage = _ArchiveUsage()
    for path in paths:
        try:
            _validate_name_checksum(path)
            yield from _iterate_lines(path, usage)
        except (lzma.LZMAError, EOFError, OSError) as error:
            raise InputError(f"Cannot read {path} ({error}). Fetch or publish it again.") from None


@dataclass
class _ArchiveUsage:
    """The totals over several archives, so that splitting a file does not multiply its limits."""

    line_count: int = 0
    byte_count: int = 0
    # The output beyond `MAX_EXPANSION_RATIO` times the size of each file.
    excess_bytes: int = 0

    def add_chunk(self, path: Path, line_count: int, byte_count: int) -> None:
        """Count output of the file at `path`, and raise InputError if that exceeds a limit."""
        self.line_count += line_count
        self.byte_count += byte_count
        self.excess_bytes += byte_count
        if self.line_count > MAX_ARCHIVE_LINES:
            raise InputError(
                f"The records up to {path} have at least {self.line_count:,} lines; the limit is "
                f"{MAX_ARCHIVE_LINES:,}. Divide them between directories."
            )
        is_compressed = path.suffix == ".xz"
        if is_compressed and (
            self.excess_bytes > EXPANSION_ALLOWANCE_BYTES or self.byte_count > MAX_DECOMPRESSED_BYTES
        ):
            raise InputError(
                f"The records up to {path} expand to {self.byte_count:,} bytes or more. The limits are an "
                f"expansion ratio of {MAX_EXPANSION_RATIO} and {MAX_DECOMPRESSED_BYTES // 2**30} GiB. If you "
                f"trust them, decompress them into {ARCHIVE_NAMES[0]} in another directory."
            )


def _validate_name_checksum(path: Path) -> None:
    if match := _SPLIT_NAME_PATTERN.fullmatch(path.name):
        with path.open("rb") as file:
            if not hashlib.file_digest(file, "sha256").hexdigest().startswith(match["checksum"]):
                raise InputError(f"{path} does not match the checksum in its name. Restore it.")


def _iterate_lines(path: Path, usage: _ArchiveUsage) -> Iterator[bytes]:
    previous_line_count, partial_line = usage.line_count, bytearray()
    usage.excess_bytes = max(0, usage.excess_bytes) - MAX_EXPANSION_RATIO * path.stat().st_size
    for chunk in iterate_decompressed(path):
        lines = io.BytesIO(chunk).readlines()
        remainder = b"" if chunk.endswith(b"\n") else lines.pop()
        if lines:
            lines[0] = bytes(partial_line) + lines[0]
            partial_line.clear()
        partial_line += remainder
        usage.add_chunk(path, len(lines), len(chunk))
        _validate_size(len(partial_line), f"Line {usage.line_count - previous_line_count + 1} of {path}")
        yield from lines
    if partial_line:
        yield bytes(partial_line)


def _validate_size(size: int, location: Path | str) -> None:
    if size > MAX_RECORD_BYTES:
        raise InputError(
            f"{location} has at least {size:,} bytes; the limit for one record is {MAX_RECORD_BYTES:,}. "
            "Remove it."
        )
