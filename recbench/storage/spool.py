"""A temporary file of records, for commands that reorder more records than fit in memory."""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from tempfile import TemporaryFile
from typing import BinaryIO

from recbench.errors import translate_os_errors
from recbench.storage.decoder import HeaderDecoder
from recbench.storage.header import RecordHeader
from recbench.storage.record import Record


class RecordSpool:
    """Holds records as lines of JSON in `file`. A header's `position` is the offset of its line."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._decoder = file, HeaderDecoder()

    def add_record(self, record: Record) -> RecordHeader | None:
        """Store `record`, and return its header, or None if a loss is not finite and so is not valid JSON."""
        content = record.model_dump_json().encode() + b"\n"
        with _translate_errors():
            offset = self._file.seek(0, io.SEEK_END)
            self._file.write(content)
            self._file.flush()
        return self._decoder.decode_header(content, f"Trial {record.trial}", offset)

    def read_json(self, header: RecordHeader) -> bytes:
        """Return the JSON of the record for which `add_record` returned `header`."""
        self._file.seek(header.position)
        return self._file.readline()


@contextmanager
def create_spool() -> Iterator[RecordSpool]:
    """Create a spool in a private file that has no name, and so disappears even if the process is killed."""
    with _translate_errors():
        file = TemporaryFile()  # noqa: SIM115 (after a failed write, closing raises too)
    try:
        yield RecordSpool(file)
    finally:
        with suppress(OSError):
            file.close()


def _translate_errors() -> AbstractContextManager[None]:
    return translate_os_errors("write temporary files", "Free disk space, or set TMPDIR.")
