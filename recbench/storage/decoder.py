"""Decoding records into headers, for commands that read many of them and need none whole."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import msgspec
import pydantic

from recbench.storage.header import RecordHeader, create_header
from recbench.storage.record import FORMAT_VERSION, Numbers, QueryResult, Record, lacks_results
from recbench.storage.record_files import CHECKSUM_KEY, MAX_RECORD_BYTES, parse_record

# Few distinct values of these fields occur in a directory, so each is validated and stored once.
_SHARED_FIELDS = ("selectors", "versions", "revisions", "environment", "about", "request", "intent_traits")


class Measurements(Protocol):
    """The fields of a `Record` that map names to numbers."""

    seconds: dict[str, float]
    metrics: dict[str, Numbers]
    accuracy: dict[str, Numbers]
    removed: dict[str, int]
    health: Numbers
    realism: dict[str, Numbers]


def _create_struct_type(
    model: type[pydantic.BaseModel], annotations: Mapping[str, Any], *extra_fields: Any
) -> Any:
    """Return a msgspec type with the fields and defaults of `model`. `annotations` override its own."""
    fields = [
        (
            name,
            annotations.get(name, field.annotation),
            msgspec.NODEFAULT if field.is_required() else field.default,
        )
        for name, field in model.model_fields.items()
    ]
    return msgspec.defstruct(
        model.__name__, [*fields, *extra_fields], kw_only=True, forbid_unknown_fields=True, gc=False
    )


class HeaderDecoder:
    """Accepts and rejects the same content as `parse_record`, in a third of its time.

    msgspec decodes content that has exactly the types of `Record`. All else is left to `parse_record`.
    """

    def __init__(self) -> None:
        query_type = _create_struct_type(QueryResult, {})
        annotations = dict.fromkeys(_SHARED_FIELDS, msgspec.Raw) | {
            "claimed": query_type | None,
            "trace": list[query_type],  # type: ignore[valid-type]
        }
        record_type = _create_struct_type(Record, annotations, (CHECKSUM_KEY, str, ""))
        self._decoder = msgspec.json.Decoder(record_type)
        self._shared_fields = [
            (name, cache(pydantic.TypeAdapter(Record.__annotations__[name]).validate_json))
            for name in _SHARED_FIELDS
        ]

    def decode(
        self, content: bytes, location: Path | str, position: int
    ) -> tuple[RecordHeader, Measurements] | None:
        """Return the header and the numbers of the record in `content`, or None if it is damaged.

        Args:
            content: The record's JSON.
            location: Its file or line, for error messages.
            position: The header's `position`.

        Raises:
            InputError: The record has a newer format, or is too large.
        """
        record = self._decode_strictly(content) or parse_record(content, location)
        return None if record is None else (create_header(record, position), record)

    def decode_header(self, content: bytes, location: Path | str, position: int = 0) -> RecordHeader | None:
        """Return only the header from `decode`."""
        decoded = self.decode(content, location, position)
        return decoded and decoded[0]

    def _decode_strictly(self, content: bytes) -> Any:
        """Return an object with the attributes of a `Record`, or None to defer to `parse_record`."""
        if len(content) > MAX_RECORD_BYTES:
            return None
        try:
            record = self._decoder.decode(content)
            for name, validate_json in self._shared_fields:
                if isinstance(value := getattr(record, name), msgspec.Raw):  # and not the default
                    setattr(record, name, validate_json(bytes(value)))
        except msgspec.DecodeError, RecursionError, ValueError:
            return None
        return None if record.format > FORMAT_VERSION or lacks_results(record) else record
