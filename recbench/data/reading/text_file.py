"""Decompression and decoding of text files."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bs4 import UnicodeDammit

from recbench.data.compression import DECOMPRESSORS, read_decompressed, translate_read_errors
from recbench.data.reading.limits import check_line_lengths
from recbench.data.reading.raw_table import TableSource
from recbench.errors import InputError

JSON_ARRAY_PATTERN = re.compile(rb"\s*\[\s*\{")
# Tried in order if there is no byte-order mark. Each is injective, so distinct ids stay distinct.
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]


@dataclass(frozen=True)
class TextFile(TableSource):
    """A text file, whose `content` is in UTF-8 with LF line endings."""

    content: bytes

    @classmethod
    def from_path(cls, path: Path, encoding: str | None, notes: list[str]) -> Self:
        """Read, decompress and decode `path`.

        Raises:
            InputError: If the file is missing, unreadable, binary or empty, or exceeds a size limit.
        """
        with translate_read_errors(path):
            content = read_decompressed(path)
        if encoding or not content.isascii():
            content = _decode_bytes(content, encoding, TableSource(path, notes)).encode()
        if not JSON_ARRAY_PATTERN.match(content):  # which is often written on one line
            check_line_lengths(path, content)
        if b"\r" in content:
            content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if b"\0" in content:
            raise InputError(
                f"{path} is not plain text. Export it as CSV; if it is compressed, end its name with "
                f"{', '.join(DECOMPRESSORS)}; for UTF-16 with no byte-order mark, set encoding=utf-16-le."
            )
        if not any((file := cls(path, notes, content)).iter_lines()):
            raise InputError(f"{path} is empty. It needs one row per user-item pair.")
        return file

    def iter_lines(self) -> Iterator[tuple[int, str]]:
        """Yield the one-based line number and the text of every line that is not blank."""
        numbered_lines = enumerate(map(bytes.decode, io.BytesIO(self.content)), 1)
        return ((line_number, line) for line_number, line in numbered_lines if not line.isspace())


def _decode_bytes(content: bytes, encoding: str | None, source: TableSource) -> str:
    if not encoding:
        decoded = UnicodeDammit(content, user_encodings=_ENCODINGS)
        if not (detected := decoded.original_encoding or "utf-8").startswith("utf"):
            source.add_note(f"not UTF-8, so read as {detected}; set encoding= if ids look wrong.")
        return decoded.unicode_markup or ""
    try:
        return content.decode(encoding).removeprefix("\N{BYTE ORDER MARK}")
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Use a name such as utf-8 or cp1251.") from None
    except UnicodeDecodeError as error:
        message = f"cannot decode with encoding={encoding}. Set another encoding."
        raise source.create_error(content.count(b"\n", 0, error.start) + 1, message) from None
