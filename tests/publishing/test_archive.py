"""The checksums and the compression of the published records, and the temporary file that sorts them."""

import errno
import io
import json
import lzma
import os

import pytest

import recbench
from recbench.data import compute_hash
from recbench.publishing.directory import pack_archive
from recbench.publishing.records import find_checksum_mismatches, serialize_with_checksum
from support.record_factory import create_records

# Its texts and keys resemble the checksum's own.
(RECORD,) = create_records(
    {"a": [1e-9]},
    warnings=['é\U0001f600 ,"seal":"0", \\'],
    metrics={"a": {}, "seal": {"a": 1e22, "seal": 1e-7}},
)


def test_published_line_is_sorted_json_with_the_hash_of_its_content():
    content = json.loads(RECORD.model_dump_json())
    expected = json.dumps(
        content | {"seal": compute_hash(content)[:12]}, sort_keys=True, separators=(",", ":")
    )
    assert serialize_with_checksum(RECORD.model_dump_json()) == expected


def test_checksum_accepts_reformatted_line_and_rejects_changed_one():
    line = serialize_with_checksum(RECORD.model_dump_json()).encode()
    reformatted = json.dumps(dict(reversed(json.loads(line).items())), ensure_ascii=False).encode()
    changed = [line.replace(b'"seed":0', b'"seed":1'), line.replace(b'"auc":null', b'"auc":NaN'), line[:-9]]
    mismatches = find_checksum_mismatches([line, line + b"\r\n", reformatted, *changed])
    assert list(mismatches) == [(4, RECORD.trial), (5, RECORD.trial), (6, "unreadable")]


def test_streamed_archive_equals_compression_in_one_call(monkeypatch):
    monkeypatch.setattr("recbench.publishing.directory._MAX_UNCOMPRESSED_BYTES", 100)
    lines = [b"%d\n" % (number**3) for number in range(3000)]
    assert pack_archive(lines[:5], 5) == {"records.jsonl": b"".join(lines[:5])}
    assert pack_archive(lines, len(lines)) == {"records.jsonl.xz": lzma.compress(b"".join(lines))}
    assert lzma.decompress(pack_archive(lines, 10**6)["records.jsonl.xz"]) == b"".join(lines)


def test_publish_reports_full_temporary_directory_and_writes_nothing(tmp_path, monkeypatch):
    class FullFile(io.BytesIO):
        def write(self, content):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("recbench.storage.spool.TemporaryFile", FullFile)
    (tmp_path / "records.jsonl").write_text(RECORD.model_dump_json())
    with pytest.raises(recbench.InputError, match="TMPDIR"):
        recbench.publish(tmp_path, tmp_path / "site")
    assert not (tmp_path / "site").exists()
