"""The command's output under a legacy encoding, such as a Windows code page."""

import io
import os
import subprocess
import sys

import pandas as pd
import pytest

import recbench
import support
from recbench.cli.encoding import configure_output_encoding


@pytest.mark.slow
def test_export_writes_utf8_under_a_windows_code_page(run, tmp_path):
    train = recbench.load_split(support.SMALL_DATASET).train
    rows = [(user, f"é映画{item}", rating) for user, item, rating in support.list_rows(train)]
    trial = run(datasets=support.write_ratings(tmp_path / "ratings.csv", rows)).iloc[0]
    output = subprocess.check_output(
        [sys.executable, "-m", "recbench", "export", tmp_path / "out", trial.trial],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        timeout=300,
    )
    items = pd.read_csv(io.BytesIO(output), encoding="utf-8")["item"]
    assert len(items) == trial.fake_ratings
    assert set(items) <= {item for _, item, _ in rows}


@pytest.mark.parametrize("stream_name", ["stdout", "stderr"])
@pytest.mark.parametrize(("is_terminal", "expected"), [(False, "é映".encode()), (True, b"\xe9\\u6620")])
def test_only_a_terminal_keeps_its_encoding(monkeypatch, stream_name, is_terminal, expected):
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, stream_name, stream)
    configure_output_encoding()
    stream.write("é映")
    assert stream.buffer.getvalue() == expected
