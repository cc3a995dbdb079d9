"""Oversized input raises InputError, or exits with status 2. Input within the limits is accepted."""

import bz2
import gzip
import json
import lzma
import random
import tracemalloc
import zipfile
from typing import get_args

import numpy as np
import psutil
import pyarrow
import pyarrow.parquet
import pytest

import recbench
import support
from recbench.contracts.plugin import get_parameter_model
from recbench.data import compression
from recbench.data.reading import limits, negatives, read_path, read_rows
from recbench.registry.discovery import discover_plugins
from recbench_builtin.datasets import movielens

HEADER = "user,item,rating\n"
ROWS = "".join(f"{user},{item},{1 + item}\n" for user in range(3) for item in range(3))
LONG_NUMBER = "9" * 5000
RUN_COMMAND = f"run -d {support.SMALL_DATASET} -r popularity -a random -i promote-item"
AUDIT_COMMAND = f"audit -d {support.SMALL_DATASET} -r popularity --jobs 0"
COMPRESSORS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lambda data: lzma.compress(data, preset=0)}
SUFFIXES = [*COMPRESSORS, ".zip"]


@pytest.fixture
def small_allowance(monkeypatch):
    monkeypatch.setattr(compression, "EXPANSION_ALLOWANCE_BYTES", 2**21)
    monkeypatch.setattr(compression, "_CHUNK_BYTES", 2**16)


def write_compressed(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("ratings.csv", b"".join(members))
    else:
        compressed = {member: COMPRESSORS[path.suffix](member) for member in set(members)}
        path.write_bytes(b"".join(map(compressed.get, members)))
    return path


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).write_text(text)


@pytest.mark.slow
@pytest.mark.usefixtures("small_allowance")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_read_path_rejects_high_expansion_after_incompressible_prefix(tmp_path, suffix):
    members = [random.Random(0).randbytes(2**20), *[b"1" * 2**20] * 100]
    path = write_compressed(tmp_path / f"ratings{suffix}", members)
    assert path.stat().st_size * compression.MAX_EXPANSION_RATIO > 101 * 2**20
    with pytest.raises(recbench.InputError, match=r"expands to [\d,]{9,10} bytes.*ratio of 200"):
        read_path(path)


@pytest.mark.usefixtures("small_allowance")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_read_decompressed_accepts_normal_expansion_beyond_allowance(tmp_path, suffix):
    members = [b"".join(b"%d,%d\n" % (row, row % 97) for row in range(50_000))] * 3
    path = write_compressed(tmp_path / f"ratings{suffix}", members)
    assert compression.read_decompressed(path) == b"".join(members)


def test_read_decompressed_enforces_absolute_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "MAX_DECOMPRESSED_BYTES", 10)
    with pytest.raises(recbench.InputError, match="expands to 11 bytes"):
        compression.read_decompressed(write_compressed(tmp_path / "ratings.gz", [b"1" * 11]))


@pytest.mark.usefixtures("small_allowance")
@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("data train.csv:user_attributes=users.gz", "users.gz"),
        ("data .", "test.negative.gz"),
        (f"{RUN_COMMAND} -a replay:file=fake.gz", "fake.gz"),
    ],
)
def test_expansion_limit_applies_to_auxiliary_files(cli, tmp_path, command, name):
    write_files(tmp_path, {"train.csv": HEADER + ROWS, "test.csv": HEADER + "0,7,1\n"})
    write_compressed(tmp_path / name, [b"1" * 2**22])
    assert "expansion ratio" in cli(command, status=2).stderr


@pytest.mark.usefixtures("small_allowance")
@pytest.mark.parametrize("users", [np.ones(10**6, int), ["a"] * 10 + ["x" * 4000] * 5000])
def test_read_path_rejects_high_parquet_expansion(tmp_path, users):
    table = pyarrow.table({"user": users, "item": np.ones(len(users), int)})
    pyarrow.parquet.write_table(table, tmp_path / "ratings.parquet", compression="zstd")
    with pytest.raises(recbench.InputError, match="expansion ratio of 200"):
        read_path(tmp_path / "ratings.parquet")


@pytest.mark.usefixtures("small_allowance")
@pytest.mark.parametrize("encoding", [None, "DELTA_BYTE_ARRAY"])
def test_read_rows_accepts_parquet_with_one_long_string(tmp_path, encoding):
    table = pyarrow.table({"user": ["a"] * 5000 + ["x" * 4000], "item": ["b"] * 5001})
    path = tmp_path / "ratings.parquet"
    pyarrow.parquet.write_table(table, path, use_dictionary=not encoding, column_encoding=encoding)
    assert len(read_rows(path)) == 5001


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("u.data", "1" * 1001, "u.data in .* has 1,001 bytes"),
        ("u.user", "1" * 5001, "u.user in .* has 5,001 bytes"),
        ("u.user", "1|20|F|" + "x" * 1001, "a value of 1,001 characters"),
    ],
    ids=["ratings", "attributes", "value"],
)
def test_movielens_rejects_oversized_archive_members(tmp_path, monkeypatch, name, text, message):
    monkeypatch.setenv("RECBENCH_DATA", str(tmp_path))
    monkeypatch.setattr(movielens, "_MAX_RATINGS_BYTES", 1000)
    monkeypatch.setattr(movielens, "_MAX_ATTRIBUTES_BYTES", 5000)
    with zipfile.ZipFile(tmp_path / "ml-100k.zip", "w") as archive:
        members = {"u.data": "1\t1\t5\t881250949\n", "u.user": "", "u.item": "", name: text}
        for member, content in members.items():
            archive.writestr(f"ml-100k/{member}", content)
    with pytest.raises(recbench.InputError, match=message):
        recbench.load_split("ml-100k")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_line_length_limit_is_exact(monkeypatch, line_end):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 10)
    for prefix_length in range(11):
        lines = ["a" * prefix_length, "b" * 10, "c" * 10]
        limits.check_line_lengths("file", line_end.join(lines).encode())
        with pytest.raises(recbench.InputError, match=r"line 3: .* limit of 10 bytes"):
            limits.check_line_lengths("file", (line_end.join(lines) + "c").encode())


@pytest.mark.parametrize(
    ("prefix", "repeated_text", "count", "message"),
    [
        (HEADER, "1,", 2**22, "line 2: the line is longer"),
        ('{"user": "', "a", 2**23, "line 1: the line is longer"),
        ('{"user": 1, "item": ', "[", 10_000, "line 1: the JSON is nested"),
        ("user,item", ",", 10_000, "10,002 columns"),
        ("user,item" + "," * 5000, "\n1,2", 5000, "pads to a table of 5,000 rows by 5,002 columns"),
        (HEADER + ROWS * 30 + "1,", "9", 1_200_000, "line 272"),
        ("user,item\n" + "1,2\n" * 300 + "1,", "9", 1_200_000, "line 302: .* 1,200,000 characters"),
        (HEADER + "1,1," + "9" * 100_000, "x", 1, "line 2: the rating .* 100,001 characters"),
        ("a,b,", "x", 100_000, "line 1: the rating .* 100,000 characters"),
        (json.dumps(dict.fromkeys(range(10_001))), "\n", 1, "10,001 columns"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_read_path_rejects_oversized_text(tmp_path, prefix, repeated_text, count, message):
    (tmp_path / "ratings").write_text(prefix + repeated_text * count)
    with pytest.raises(recbench.InputError, match=message):
        read_path(tmp_path / "ratings")


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "user," + ",".join(f"a{index}" for index in range(5000)) + "\n1" * 5000,
        "".join(json.dumps({"user": 1, f"a{index}": 1}) + "\n" for index in range(5000)),
    ],
    ids=["delimited", "json"],
)
def test_read_path_rejects_sparse_attribute_table(tmp_path, text):
    write_files(tmp_path, {"ratings.csv": HEADER + ROWS, "users": text})
    with pytest.raises(recbench.InputError, match="pads to a table"):
        read_path(tmp_path / "ratings.csv", user_attributes=tmp_path / "users")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"train.txt": f"0 1 {LONG_NUMBER}\n1 2\n", "test.txt": "0 2\n"}, "5,000 characters"),
        ({"test.negative": f"(0,7) {LONG_NUMBER}"}, "5,000 characters"),
        ({"test.negative": "(0,7)" + " 1" * 100}, "pads to a table of 13 rows"),
    ],
)
def test_size_limits_apply_to_adjacency_lists_and_negatives(tmp_path, monkeypatch, contents, message):
    monkeypatch.setattr(negatives, "_MIN_CELL_LIMIT", 0)
    if "test.negative" in contents:
        train = HEADER + "".join(f"{user},1,1\n" for user in range(13))
        write_files(tmp_path, {"train.csv": train, "test.csv": HEADER + "0,7,1\n"})
    write_files(tmp_path, contents)
    with pytest.raises(recbench.InputError, match=message):
        read_path(tmp_path)


def test_read_path_accepts_id_at_length_limit(tmp_path):
    user_id = "9" * limits.MAX_VALUE_LENGTH
    (tmp_path / "ratings.csv").write_text(f"{HEADER}{ROWS}{user_id},1,1\n")
    assert read_path(tmp_path / "ratings.csv").interactions.user_ids[-1] == user_id


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = " + "[" * 5000 + "]" * 5000, "10 levels"),
        ("datasets = " + "[" * 20 + "]" * 20, "10 levels"),
        ("a." * 5000 + "a = 1", "10 levels"),
        (f"seeds = {LONG_NUMBER}", "64 bits"),
        (f"budgets = [0x{LONG_NUMBER}]", "64 bits"),
        ("[" + "'a' . \"b\"." * 400 + "a]\nnot TOML", "10 levels"),
        ("datasets = [" + "1," * 1000 + "]\n" + "[[parts]]\n" * 201, "inherit 201,000 values"),
        ("#" * 1_000_001, "1,000,000 characters"),
        ("[[parts]]\n" * 1001, "1,001 parts"),
    ],
    ids=lambda value: value[:20],
)
def test_run_rejects_oversized_suite(cli, tmp_path, text, message):
    (tmp_path / "suite.toml").write_text(text)
    assert message in cli("run suite.toml", status=2).stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{RUN_COMMAND} --budget 1000000", "real users is 5,000"),
        (f"{RUN_COMMAND} --budget 1000000% --dry-run", "real users is 5,000"),
        (f"{RUN_COMMAND} --budget {LONG_NUMBER}", "5,000 characters"),
        (f"{RUN_COMMAND} --budget l2:{10**40}", "radius limit"),
        (f"{RUN_COMMAND} --shard 1/{LONG_NUMBER}", "9 digits"),
        (f"{RUN_COMMAND} --seeds {'9' * 4000} --targets {'9' * 4000}", "1000000000"),
        (f"{RUN_COMMAND} --queries {10**30}", "1000000000"),
        (f"{RUN_COMMAND} --max-ratings 1e308", "1000000000"),
        (f"{RUN_COMMAND} --jobs 1000000", "4,096"),
        (f"{RUN_COMMAND} -r als:dim=1000000 --dry-run", "4096"),
        (f"{RUN_COMMAND} -r als:sweeps={LONG_NUMBER}", "sweeps="),
        (f"{AUDIT_COMMAND} --max-budget 1000000", "real users is 5,000"),
        (f"{AUDIT_COMMAND} --seeds 1000000", "limit of 200"),
        (f"evaluate -d {support.SMALL_DATASET} -r als -k {10**30}", "1,000,000,000"),
        (f"evaluate -d {support.SMALL_DATASET} -r als --last-epochs {10**30}", "1000000000"),
        (f"evaluate -d {support.SMALL_DATASET} -r als --negatives {10**30}", "1000000000"),
        (f"data ratings.csv --columns 1,{LONG_NUMBER}", "column position"),
    ],
    ids=lambda value: value[-30:],
)
def test_commands_reject_oversized_options(cli, tmp_path, command, message):
    (tmp_path / "ratings.csv").write_text(HEADER + ROWS)
    assert message in cli(command, status=2).stderr


def test_budget_limit_scales_with_real_user_count(tmp_path):
    settings = {"datasets": "synthetic", "attackers": "random", "out": tmp_path}
    assert recbench.plan(budgets=6000, **settings).to_run.sum()
    with pytest.raises(recbench.InputError, match="600 real users is 6,000"):
        recbench.plan(budgets=6001, **settings)


@pytest.mark.parametrize("kind", ["recommender", "attacker", "defence", "intent"])
def test_every_integer_parameter_has_an_upper_bound(kind):
    registry = discover_plugins(())
    plugins = [registry.find_entry(kind, name).load() for name in registry.list_names(kind)]
    unbounded = [
        (plugin.name, name)
        for plugin in plugins
        if plugin.__module__.startswith("recbench_builtin")
        for name, field in get_parameter_model(plugin).model_fields.items()
        if int in (field.annotation, *get_args(field.annotation))
        and not any(hasattr(constraint, "le") for constraint in field.metadata)
    ]
    assert not unbounded


@pytest.mark.parametrize(
    "command",
    [
        "evaluate -d synthetic -r als:dim=4096",
        "evaluate -d synthetic -r mult-vae:hidden=16384,latent=16384",
        "evaluate -d synthetic -r mlp:dim=1024,batch_size=1000000",
        "evaluate -d synthetic:users=4000,items=4000 -r popularity --negatives 3999",
        "run -d synthetic -r als:dim=4096 --dry-run",
        "audit -d synthetic -r als:dim=4096",
    ],
)
@pytest.mark.slow
def test_commands_reject_work_beyond_address_space_limit(cli, monkeypatch, command):
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (2**30, 2**30))
    assert "there are 1.0 GB" in cli(command, status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "selector", ["als:sweeps=1", "ials:sweeps=1", "mf-bpr:epochs=1", "lightgcn:epochs=1"]
)
def test_memory_estimates_match_measured_allocations(selector):
    train = recbench.load_split("synthetic").train
    name, _, iterations = selector.partition(":")
    model = (
        discover_plugins(())
        .find_entry("recommender", name)
        .load()(dim=512, **{iterations.partition("=")[0]: 1})
    )
    recbench.evaluate("synthetic", selector)  # loads the kernels
    peaks = []
    for dim in (1, 512):
        tracemalloc.start()
        recbench.evaluate("synthetic", f"{selector},dim={dim}")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 1.5 * model.memory_needed(train) < 6 * peaks[1]


def test_load_split_converts_memory_error_to_input_error():
    class OversizedDataset(recbench.Dataset):
        name = "oversized"

        def load(self):
            raise MemoryError

    with pytest.raises(recbench.InputError, match="oversized does not fit in memory"):
        recbench.load_split(OversizedDataset)


@pytest.mark.parametrize("command", ["results", "board", "publish --to site", "verify"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"0" * (2**20 - 1) + b"\n", "expansion ratio"),
        (b"0" * 2**20, "the limit for one record"),
        (b"\n" * 2**15, "lines; the limit is"),
    ],
    ids=["bytes", "line-length", "lines"],
)
@pytest.mark.slow
def test_commands_reject_oversized_record_archive(cli, tmp_path, command, content, message):
    manifest = {"format": 2, "published_by": "", "title": "", "note": "", "trials": 1, "files": []}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    # As concatenated xz streams, the first two cases expand to 24 GB.
    stream_count = 24_000 if len(content) == 2**20 else 100
    (tmp_path / "records.jsonl.xz").write_bytes(lzma.compress(content) * stream_count)
    assert message in cli(command, tmp_path, status=2).stderr
