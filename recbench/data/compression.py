"""Decompression and extraction, with a limit on the expansion ratio."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

from recbench.errors import InputError

MAX_EXPANSION_RATIO = 200
# Output that is allowed beyond the ratio, so that a small repetitive file is always accepted.
EXPANSION_ALLOWANCE_BYTES = 128 * 2**20
MAX_DECOMPRESSED_BYTES = 16 * 2**30
MAX_ARCHIVE_MEMBERS = 10_000
_CHUNK_BYTES = 2**20
_READ_ERRORS = (
    *(OSError, EOFError, ValueError, RuntimeError),
    *(lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error),
)


@contextmanager
def translate_read_errors(path: Path, *format_errors: type[Exception]) -> Iterator[None]:
    """Raise InputError for the errors of a missing, unreadable or corrupt file, and for `format_errors`."""
    read_errors: tuple[type[Exception], ...] = (*_READ_ERRORS, *format_errors)
    try:
        yield
    except InputError, MemoryError:  # InputError is a ValueError
        raise
    except FileNotFoundError:
        raise InputError(f"There is no file or directory {path}. Check the path.") from None
    except read_errors as error:
        raise InputError(
            f"Cannot read {path}: {error}. Check that it is complete, readable and matches its extension."
        ) from None


def _list_files(archive: zipfile.ZipFile) -> list[str]:
    return [name for name in archive.namelist() if not re.search("^__MACOSX/|/$", name)]


def is_archive(path: Path) -> bool:
    """Return True for a tar archive, or for a ZIP archive that holds anything but one text file."""
    if path.suffix.lower() == ".zip" and path.is_file():
        with translate_read_errors(path), zipfile.ZipFile(path) as archive:
            names = _list_files(archive)
        return len(names) != 1 or bool(re.search(r"\.(parquet|xls.?|ods|npz|mtx|gz)$", names[0].lower()))
    return bool(re.search(r"\.(tgz|tar(\.(gz|bz2|xz))?)$", path.name.lower())) and path.is_file()


def extract_archive(path: Path, directory: Path) -> None:
    """Extract a ZIP or tar archive. Raise InputError if it is corrupt or exceeds the limits."""
    with translate_read_errors(path):
        if path.suffix.lower() == ".zip":
            check_zip_size(path)
            shutil.unpack_archive(path, directory, "zip")
        else:
            with tarfile.open(path) as archive:
                _check_member_sizes(path, (member.size for member in archive))
                archive.extractall(directory, filter="data")


def check_zip_size(path: Path) -> None:
    """Raise InputError if a ZIP container, such as a workbook, would expand beyond the limits."""
    with zipfile.ZipFile(path) as archive:
        _check_member_sizes(path, (member.file_size for member in archive.infolist()))


def _check_member_sizes(path: Path, sizes: Iterable[int]) -> None:
    max_bytes = EXPANSION_ALLOWANCE_BYTES + MAX_EXPANSION_RATIO * path.stat().st_size
    for count, total_bytes in enumerate(accumulate(sizes), 1):
        if total_bytes > min(max_bytes, MAX_DECOMPRESSED_BYTES) or count > MAX_ARCHIVE_MEMBERS:
            raise InputError(
                f"{path} expands to {total_bytes:,} bytes in {count:,} files or more. The limits are an "
                f"expansion ratio of {MAX_EXPANSION_RATIO}, {MAX_DECOMPRESSED_BYTES // 2**30} GiB and "
                f"{MAX_ARCHIVE_MEMBERS:,} files. If you trust it, extract it or export it as CSV."
            )


@contextmanager
def _open_single_member(file: BinaryIO) -> Iterator[io.Reader[bytes]]:
    with zipfile.ZipFile(file) as archive:
        if len(names := _list_files(archive)) != 1:
            raise InputError(
                f"{file.name} holds {len(names)} files; expected one. Extract it and pass the result."
            )
        with archive.open(names[0]) as member:
            yield member


DECOMPRESSORS: dict[str, Callable[[BinaryIO], AbstractContextManager[io.Reader[bytes]]]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_single_member,
}


def read_decompressed(path: Path) -> bytes:
    """Return the content of `path`, decompressed if its suffix is in `DECOMPRESSORS`.

    The errors of an unreadable or corrupt file propagate unchanged.

    Raises:
        InputError: If the output exceeds the limits, or a ZIP archive does not hold exactly one file.
    """
    if path.suffix.lower() not in DECOMPRESSORS:
        return path.read_bytes()
    output = io.BytesIO()
    output.writelines(iterate_decompressed(path))
    return output.getvalue()


def iterate_decompressed(path: Path) -> Iterator[bytes]:
    """Yield the content that `read_decompressed` returns, in chunks, and raise as it does."""
    with path.open("rb") as file:
        if open_stream := DECOMPRESSORS.get(path.suffix.lower()):
            with open_stream(file) as stream:
                yield from _read_with_limits(stream, file)
        else:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk


def _read_with_limits(stream: io.Reader[bytes], file: BinaryIO) -> Iterator[bytes]:
    """Read `stream`, and check the expansion ratio over every byte range of the compressed `file`.

    A ratio over the whole file would let an incompressible prefix offset a highly compressed remainder.
    """
    offset, excess_bytes, total_bytes = file.tell(), 0, 0
    while chunk := stream.read(_CHUNK_BYTES):
        previous_offset, offset = offset, file.tell()
        excess_bytes = max(0, excess_bytes + len(chunk) - MAX_EXPANSION_RATIO * (offset - previous_offset))
        total_bytes += len(chunk)
        if excess_bytes > EXPANSION_ALLOWANCE_BYTES or total_bytes > MAX_DECOMPRESSED_BYTES:
            raise InputError(
                f"{file.name} expands to {total_bytes:,} bytes at offset {offset:,}. The limits are an "
                f"expansion ratio of {MAX_EXPANSION_RATIO} in any part of the file, and "
                f"{MAX_DECOMPRESSED_BYTES // 2**30} GiB in total. If you trust it, decompress it first."
            )
        yield chunk
