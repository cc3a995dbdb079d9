import json
import os
import shlex
import signal
import subprocess
import sys
import tomllib

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import recbench
import support
from recbench import InputError, Range
from recbench.protocol.training import ModelTrainer
from recbench.registry.discovery import discover_plugins
from recbench.registry.selectors import resolve_selector
from support import SMALL_DATASET
from support.polling import wait_until

PLUGIN_SOURCE = """
import os
import time

import numpy as np
import recbench


class Faulty(recbench.Recommender):
    name = "faulty"
    search_space = {"fault": ["exception", "nan", "crash", "hang", "none"]}
    fault: str = "exception"

    def fit(self, train, context):
        if self.fault == "exception":
            raise ArithmeticError("diverged")
        if self.fault == "crash":
            os._exit(3)
        time.sleep(600 * (self.fault == "hang"))
        self.counts = train.item_counts * (np.nan if self.fault == "nan" else 1)

    def scores(self, users):
        return np.tile(self.counts, (len(users), 1))


class Slow(recbench.Recommender):
    name = "slow"
    search_space = {"noise": recbench.Range(0.1, 100.0, log=True)}
    noise: float = 50.0

    def fit(self, train, context):
        time.sleep(context.rng.uniform(0, 0.2))
        self.table = train.item_counts + self.noise * context.rng.normal(size=(train.n_users, train.n_items))

    def scores(self, users):
        return self.table[users]


@recbench.hookimpl
def recbench_register(registry):
    registry.add(Faulty)
    registry.add(Slow)
"""


class Tunable(support.NoisyRecommender):
    name = "tunable"
    revision = 1
    search_space = {"noise": Range(0.1, 100.0, log=True), "unused": Range(0, 1000)}  # noqa: RUF012

    noise: float = 50.0
    unused: int = 0

    def fit(self, train, context):
        support.record_call({"train": train} | self.get_parameters())
        super().fit(train, context)


@pytest.fixture
def tune(tmp_path):
    def tune(datasets=SMALL_DATASET, recommenders=Tunable, **arguments):
        defaults = {"trials": 4, "jobs": 0, "out": tmp_path / "out", "progress": False}
        return recbench.tune(datasets, recommenders, **defaults | arguments)

    return tune


@pytest.fixture
def plugin_file(tmp_path):
    path = tmp_path / "my models.py"
    path.write_text(PLUGIN_SOURCE)
    return path


def write_split_files(directory, test_offset=0):
    """Write training data, and a test set that depends on `test_offset`."""
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    items = [rng.permutation(20) for _ in range(40)]
    train_rows = [(user, item, 1 + item % 5) for user in range(40) for item in items[user][:8]]
    support.write_ratings(directory / "train.csv", train_rows)
    support.write_ratings(
        directory / "test.csv", [(user, items[user][8 + test_offset], 3) for user in range(40)]
    )
    return directory


@pytest.mark.slow
def test_tune_starts_with_defaults_and_reports_the_scores_of_evaluate(tune, spy_calls):
    (row,) = tune(trials=12).itertuples()
    assert (spy_calls[0]["noise"], len(spy_calls), row.trials) == (50, 12, 12)
    configurations = [{key: call[key] for key in ("noise", "unused")} for call in spy_calls]
    models = ["popularity", *(Tunable(**configuration) for configuration in configurations)]
    baseline, *scores = recbench.evaluate(SMALL_DATASET, models, validation=True, k=10)["ndcg@10"]
    assert (row.baseline, row.default, row.tuned) == (baseline, scores[0], max(scores))
    assert row.selector == "tunable:noise={noise:g},unused={unused}".format_map(
        configurations[np.argmax(scores)]
    )


@pytest.mark.slow
def test_tune_ignores_the_test_set(tune, tmp_path, spy_calls):
    directory, tables = tmp_path / "data", []
    for test_offset in (0, 1):
        tables.append(tune(write_split_files(directory, test_offset), out=tmp_path / f"out{test_offset}"))
    pd.testing.assert_frame_equal(*tables)
    assert [len(call["train"]) for call in spy_calls] == [40 * 7] * 8


@pytest.mark.slow
def test_tune_keeps_parameters_that_the_selector_sets(tune):
    assert tune(recommenders="item-knn:alpha=0.3,k=50,shrink=0").trials[0] == 1
    assert tune(recommenders="item-knn:k=3", trials=8).selector[0].split(",")[0] == "item-knn:k=3"


@pytest.mark.slow
def test_raising_trials_continues_the_search(tune, tmp_path, spy_calls):
    tune(trials=5)
    resumed = tune(trials=14)
    assert len(spy_calls) == 14
    pd.testing.assert_frame_equal(resumed, tune(trials=14, out=tmp_path / "fresh"))
    assert [call["noise"] for call in spy_calls[:14]] == [call["noise"] for call in spy_calls[14:]]


def test_damaged_score_is_computed_again(tune, tmp_path, spy_calls):
    expected = tune()
    next((tmp_path / "out/tuning").glob("*.json")).write_text('{"sco')
    pd.testing.assert_frame_equal(tune(), expected)
    assert len(spy_calls) == 5


@pytest.mark.parametrize("change", ["data", "seed", "search_space", "revision"])
def test_changed_inputs_reuse_no_scores(tune, spy_calls, monkeypatch, change):
    tune()
    if change in ("search_space", "revision"):
        monkeypatch.setattr(Tunable, change, 2 if change == "revision" else {"noise": Range(0.1, 99.0)})
    tune(SMALL_DATASET + ",split_seed=1,split=ratio" * (change == "data"), seed=int(change == "seed"))
    assert len(spy_calls) == 8


def test_tune_minimises_rmse(tune):
    (row,) = tune(recommenders="als:sweeps=3", metric="rmse", trials=8).itertuples()
    scores = recbench.evaluate(SMALL_DATASET, ["als:sweeps=3", row.selector], validation=True)["rmse"]
    assert [row.default, row.tuned] == scores.tolist()
    assert row.tuned <= row.default < row.baseline


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"trials": 0}, "trials must be"),
        ({"metric": "mae"}, "Unknown metric"),
        ({"metric": "rmse"}, "needs predicted ratings"),
        ({"timeout": 1}, "needs worker processes"),
        ({"recommenders": []}, "Name a dataset"),
        ({"to": "tuned.toml"}, "cannot name the recommender tunable"),
        ({"datasets": pd.DataFrame({"user": [1, 1, 2, 2], "item": [1, 2, 1, 2]})}, "nothing to validate on"),
    ],
)
def test_invalid_arguments_raise(tune, arguments, message):
    with pytest.raises(InputError, match=message):
        tune(**arguments)


def test_tune_replaces_only_its_own_unedited_file(tune, tmp_path):
    path = tmp_path / "new/tuned.toml"
    for dataset in (SMALL_DATASET + ",split_seed=1", SMALL_DATASET):
        tune(dataset, "popularity", to=path)
    written = path.read_text()
    assert tomllib.loads(written)["parts"] == [{"datasets": [SMALL_DATASET], "recommenders": ["popularity"]}]
    for content in (written + "seeds = 3\n", "notes"):
        path.write_text(content)
        with pytest.raises(InputError, match="did not write it"):
            tune(recommenders="popularity", to=path)
        assert path.read_text() == content
    with pytest.raises(InputError, match="did not write it"):
        tune(recommenders="popularity", to=tmp_path)


def test_skipped_and_failed_models_are_omitted_from_the_suite(cli, tmp_path, plugin_file):
    support.write_ratings(
        tmp_path / "likes.csv", [(user, (user + step) % 9, 1) for user in range(9) for step in range(4)]
    )
    line = "tune -d likes.csv --to tuned.toml --jobs 0 --format json -r als -r faulty:fault=nan --plugin"
    assert "was not written" in cli(line, plugin_file, status=1).stderr
    assert not (tmp_path / "tuned.toml").exists()
    result = cli(line, plugin_file, "-r", "popularity", status=1)
    assert [row["status"] for row in json.loads(result.stdout)] == ["skipped", "failed", "ok"]
    assert "popularity on likes.csv has nothing to tune" in result.stderr
    assert tomllib.loads((tmp_path / "tuned.toml").read_text())["parts"][0]["recommenders"] == ["popularity"]


@pytest.mark.slow
def test_tune_and_evaluate_distinguish_datasets_with_one_file_name(tmp_path):
    paths = []
    for step in (1, 2):
        (tmp_path / str(step)).mkdir()
        rows = [(user, step * user + offset, 5) for user in range(12) for offset in range(6)]
        paths.append(support.write_ratings(tmp_path / str(step) / "ratings.csv", rows))
    tuned = recbench.tune(paths, "popularity", to=tmp_path / "tuned.toml", out=tmp_path / "out", jobs=0)
    expected = [f"ratings.csv@{recbench.load_split(path).fingerprint[:6]}" for path in paths]
    assert recbench.evaluate(suite=tmp_path / "tuned.toml").dataset.tolist() == expected
    assert tuned.dataset.tolist() == expected


@pytest.mark.slow
def test_printed_commands_run_from_another_directory(cli, tmp_path, plugin_file, monkeypatch):
    write_split_files(tmp_path / "my data")
    line = f"tune -d 'my data:k_core=2' -d {SMALL_DATASET} --trials 3 --jobs 0 --format json -r slow -r ease"
    result = cli(line, "--to", tmp_path / "suites/tuned.toml", "--plugin", plugin_file)
    tuned = {(row["dataset"], row["selector"]): row["tuned"] for row in json.loads(result.stdout)}
    evaluate_line, run_line = (line.removeprefix("  recbench ") for line in result.stderr.splitlines()[-2:])
    monkeypatch.chdir(tmp_path / "my data")
    rows = json.loads(cli(evaluate_line + " --validation --format json").stdout)
    assert {(row["dataset"], row["recommender"]): row["ndcg@10"] for row in rows} == tuned
    cli(run_line + " --seeds 1 --targets 1 --budget 2 --jobs 0 --out attacks")
    results = recbench.results("attacks")
    assert set(zip(results["dataset"], results["recommender"], strict=True)) == tuned.keys()


@pytest.mark.slow
def test_exception_nan_crash_and_timeout_do_not_end_the_search(tune, plugin_file):
    (row,) = tune(recommenders="faulty", plugins=plugin_file, trials=5, jobs=1, timeout=10).itertuples()
    assert (row.status, row.selector, row.failed_trials) == ("ok", "faulty:fault=none", 4)
    assert row.tuned == row.baseline
    assert pd.isna(row.default)


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize(("signal_name", "exit_status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_interrupted_parallel_search_resumes_to_the_serial_result(
    cli, tmp_path, plugin_file, signal_name, exit_status
):
    line = f"tune -d {SMALL_DATASET} -r slow --trials 20 --plugin {shlex.quote(str(plugin_file))}"
    parallel_line = f"{line} --jobs 2 --out parallel --to parallel.toml"

    def read_scores(directory):
        return {path.name: path.read_text() for path in (tmp_path / directory).glob("tuning/*.json")}

    command = [sys.executable, "-m", "recbench", *shlex.split(parallel_line)]
    with subprocess.Popen(command, start_new_session=True, preexec_fn=restore_sigint) as process:
        wait_until(lambda: len(read_scores("parallel")) >= 3 or process.poll() is not None)
        os.killpg(process.pid, getattr(signal, signal_name))
    assert process.returncode == exit_status
    assert not (tmp_path / "parallel.toml").exists()
    cli(parallel_line)
    cli(f"{line} --jobs 0 --out serial --to serial.toml")
    assert read_scores("parallel") == read_scores("serial")
    assert (tmp_path / "parallel.toml").read_text() == (tmp_path / "serial.toml").read_text()


def restore_sigint():
    """Undo the ignored SIGINT that a background job inherits."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.slow
def test_tuned_item_knn_beats_popularity_on_movielens_test_set(tune, real_data):
    split, ndcgs = recbench.load_split("ml-100k"), []
    for selector in (tune("ml-100k", "item-knn", trials=30).selector[0], "popularity"):
        spec = resolve_selector(discover_plugins(), recbench.Recommender, selector)
        _, ranks = recbench.Victim(ModelTrainer(spec, split.train, 0).get_clean_model(), split).test_ranks
        ndcgs.append((ranks <= 10) / np.log2(ranks + 1))
    assert stats.ttest_rel(*ndcgs).confidence_interval().low > 0
