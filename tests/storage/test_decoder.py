"""`HeaderDecoder` against pydantic, and reading an archive in chunks."""

import json
import lzma

import pytest

from recbench import InputError
from recbench.storage.decoder import HeaderDecoder
from recbench.storage.header import create_header
from recbench.storage.record_files import iterate_archive_lines, parse_record
from support.record_factory import create_records

QUERY = {"loss": 0.5, "success": True}
(RECORD,) = create_records(
    {"adaptive": [3]},
    defence="filter",
    claimed=QUERY,
    trace=[QUERY],
    path=[{"rank": 2.0}],
    curves={"attack": [{"step": 1.0}]},
    about={"attacker": {"summary": "é", "private_settings": ["path=x"]}},
    removed={"fake": 2},
    seconds={"attack": 0.1},
    warnings=["first", "second"],
)
CONTENT = json.loads(RECORD.model_dump_json())
MEASUREMENT_FIELDS = ("seconds", "metrics", "accuracy", "removed", "health", "realism")
# JSON that has the wrong type for most fields, that pydantic coerces, or that is not standard.
REPLACEMENTS = [
    b"null", b"true", b"0", b"1", b"1.0", b"1.5", b"-1", b"1e999", b"NaN", b"-Infinity", b"9" * 30, b'"1"',
    b'"ok"', b'"\\ud800"', b'"\xff"', b"[]", b"[1]", b'["a"]', b"[{}]", b"{}", b'{"a":1}', b'{"a":1.5}',
    b'{"a":null}', b'{"a":"b"}', b'{"a":"\xff"}', b'{"a":{"b":1}}', b'{"a":[{"b":"c"}]}', b'{"loss":1}',
    b'{"loss":1,"success":1}', b"[" * 300 + b"]" * 300, b"",
]  # fmt: skip


def describe_outcome(decode, content):
    """Return text that differs if a value or its type does, and is equal for NaN."""
    try:
        header, record = decode(content) or (None, None)
    except InputError as error:
        return str(error)
    return header and repr([header, *(getattr(record, name) for name in MEASUREMENT_FIELDS)])


def decode_with_pydantic(content):
    record = parse_record(content, "here")
    return record and (create_header(record, 7), record)


@pytest.mark.parametrize("field", [*CONTENT, "seal", "unknown"])
def test_decoder_agrees_with_pydantic_on_changed_and_missing_fields(field):
    decoder = HeaderDecoder()
    other_fields = json.dumps({name: value for name, value in CONTENT.items() if name != field}).encode()
    variants = [b'{"%b":%b,%b' % (field.encode(), value, other_fields[1:]) for value in REPLACEMENTS]
    for content in [other_fields, *variants]:
        actual = describe_outcome(lambda content: decoder.decode(content, "here", 7), content)
        assert actual == describe_outcome(decode_with_pydantic, content), content[:60]


def test_decoder_needs_no_pydantic_record_and_shares_equal_fields(monkeypatch):
    monkeypatch.delattr("recbench.storage.decoder.parse_record")
    decoder, content = HeaderDecoder(), json.dumps(CONTENT | {"seal": "0"}).encode()
    first, second = (decoder.decode_header(content, "here") for _ in range(2))
    assert first == create_header(RECORD, 0)
    assert (first.warnings, first.claimed_loss, first.protocol_version) == ("first\nsecond", 0.5, 2)
    assert first.about is second.about and first.protocol is second.protocol


@pytest.mark.parametrize("chunk_bytes", [1, 2, 3, 5, 100])
@pytest.mark.parametrize("content", [b"", b"\n", b"ab", b"ab\ncdefg\n", b"ab\r\n\n\ncd\re"])
@pytest.mark.parametrize("name", ["records.jsonl", "records.jsonl.xz"])
def test_archive_lines_do_not_depend_on_chunk_size(tmp_path, monkeypatch, name, content, chunk_bytes):
    monkeypatch.setattr("recbench.data.compression._CHUNK_BYTES", chunk_bytes)
    (tmp_path / name).write_bytes(lzma.compress(content, preset=0) if name.endswith(".xz") else content)
    lines = list(iterate_archive_lines(tmp_path))
    assert b"".join(lines) == content
    assert [line.removesuffix(b"\n") for line in lines] == (
        content.removesuffix(b"\n").split(b"\n") if content else []
    )
