"""Removal of the workspaces that killed runs leave behind."""

import os
import subprocess
import sys
import tempfile

import pytest

from recbench.execution.worker import create_workspace


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def get_exited_pid():
    with subprocess.Popen([sys.executable, "-c", ""]) as process:
        return process.pid


@pytest.mark.parametrize(
    ("get_pid", "file_names", "expected_to_remain"),
    [
        (get_exited_pid, [], False),
        (get_exited_pid, ["cached-model"], False),
        (get_exited_pid, ["data.split"], False),
        (os.getpid, ["data.split"], False),  # the pid was reused
        (os.getpid, [], True),  # the creator has not acquired the lock yet
    ],
)
def test_create_workspace_removes_only_abandoned_directories(
    tmp_path, get_pid, file_names, expected_to_remain
):
    directory = tmp_path / f"recbench-run-{get_pid()}-abcd"
    directory.mkdir()
    for name in file_names:
        (directory / name).touch()
    with create_workspace([], ()):
        assert directory.exists() == expected_to_remain


def test_create_workspace_keeps_locked_workspace():
    with create_workspace([], ()) as first:
        (first.directory / "data.split").touch()
        with create_workspace([], ()):
            assert (first.directory / "data.split").exists()
