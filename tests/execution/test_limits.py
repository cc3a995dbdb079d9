"""Shards, memory, a full disk, and damaged or untrusted files."""

import errno
import os
import pickle
import shutil

import numpy as np
import pytest
import scipy.sparse as sp

import recbench
import support
from recbench.execution import machine, runner


@pytest.mark.slow
def test_shards_are_disjoint_and_merge_into_full_run(run, tmp_path):
    settings = {
        "recommenders": ["popularity", support.NoisyRecommender],
        "attackers": [support.TargetOnlyAttacker, "fgsm"],
        "seeds": 3,
    }
    full_run = run(**settings)
    shards = [run(**settings, shard=f"{number}/3", out=tmp_path / number) for number in "123"]
    assert sum(map(len, shards)) == len(full_run)
    assert all(set(shard_trials.recommender) == {"popularity", "noisy"} for shard_trials in shards)
    for number in "123":
        shutil.copytree(tmp_path / number, tmp_path / "merged", dirs_exist_ok=True)
    assert support.read_stored_records(tmp_path / "merged") == support.read_stored_records(tmp_path / "out")


@pytest.mark.parametrize(
    ("shard", "message"), [("0/3", "from 1 to n"), ("3", "such as 2/8"), ("2/2", "at most 1")]
)
def test_run_rejects_invalid_shard(run, shard, message):
    with pytest.raises(recbench.InputError, match=message):
        run(shard=shard)


@pytest.mark.slow
def test_run_rejects_model_that_exceeds_memory(run, tmp_path):
    size = 500_000
    interactions = sp.eye_array(size) + sp.eye_array(size, k=1)
    with pytest.raises(recbench.InputError, match=r"ease .* 3,7\d\d\.\d GB"):
        run(datasets=interactions.tocsr(), recommenders="ease")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("gigabytes", "expected_count"), [(5, 1), (14, 3), (999, 8)])
def test_default_worker_count_fits_in_memory(run, monkeypatch, gigabytes, expected_count):
    class LargeRecommender(support.NoisyRecommender):
        def memory_needed(self, train):
            return 4 * 2**30

    create_executor, worker_counts = runner.create_local_executor, []
    monkeypatch.setattr(machine, "get_memory_limit", lambda: gigabytes * 2**30)
    monkeypatch.setattr(machine, "count_available_cores", lambda: 8)
    monkeypatch.setattr(
        runner,
        "create_local_executor",
        lambda *args: worker_counts.append(args[2]) or create_executor(*args[:2], 0, None),
    )
    run(recommenders=LargeRecommender, jobs=None, targets=9)
    assert worker_counts == [expected_count]


@pytest.mark.slow
def test_full_disk_raises_input_error_and_keeps_finished_trials(run, tmp_path, monkeypatch):
    original_fsync, calls = os.fsync, []

    def fsync_until_full(file):
        calls.append(file)
        if len(calls) > 5:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        original_fsync(file)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync_until_full)
        with pytest.raises(recbench.InputError, match=r"No space left on device\. Finished trials are kept"):
            run(targets=5)
    assert len(recbench.results(tmp_path / "out")) == 2 and not list(tmp_path.rglob("*.partial"))
    run(targets=5)
    run(targets=5, out=tmp_path / "uninterrupted")
    assert support.read_stored_records(tmp_path / "out") == support.read_stored_records(
        tmp_path / "uninterrupted"
    )


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


def test_export_rejects_truncated_or_pickled_profiles_without_unpickling(run, tmp_path):
    trial = run().iloc[0]
    file, payload = (
        tmp_path / "out" / "trials" / f"{trial.trial}.npz",
        FileCreatingPickle(str(tmp_path / "opened")),
    )
    code_hash = recbench.records(tmp_path / "out")[0].code_hash
    for corrupt in (
        lambda: os.truncate(file, 50),
        lambda: file.write_bytes(pickle.dumps(payload)),
        lambda: np.savez(file, key=trial.key + code_hash, ratings=np.array([payload])),
    ):
        corrupt()
        with pytest.raises(recbench.InputError, match="is damaged"):
            recbench.export_profiles(tmp_path / "out", trial.trial)
    assert not (tmp_path / "opened").exists()


def test_memory_needed_exception_fails_only_its_trials(run):
    class FailingMemoryEstimate(support.NoisyRecommender):
        name = "failing-memory-estimate"

        def memory_needed(self, train):
            return 1 / 0

    trials = run(recommenders=[support.NoisyRecommender, FailingMemoryEstimate]).set_index("recommender")
    assert trials.status.to_dict() == {"noisy": "ok", "failing-memory-estimate": "failed"}


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_get_memory_limit_reads_cgroup_limit(tmp_path, line, file):
    for name, text in (("proc/self/cgroup", f"9:pids:/\n{line}\n"), (f"sys/fs/cgroup/{file}", "4096\n")):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert machine.get_memory_limit(tmp_path) == 4096


def test_max_trials_applies_to_sum_of_suite_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("recbench.planning.plan.MAX_TRIALS", 50)
    (suite := tmp_path / "s.toml").write_text(
        '[[parts]]\nattackers = "clone"\n[[parts]]\nattackers = "random"'
    )
    with pytest.raises(recbench.InputError, match="60 trials"):
        recbench.plan(
            suite,
            datasets=support.SMALL_DATASET,
            recommenders="popularity",
            intents="promote-item",
            budgets="3%",
        )
