"""A plugin file for runs in other processes. Each attack appends its process id to the file $PID_LOG."""

import ctypes
import os
import signal
import time
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import recbench


class BlockingAttacker(recbench.Attacker):
    """Blocks while its position in $PID_LOG exceeds the number in the adjacent file `attack_limit`."""

    name = "blocking"

    def log_pid(self):
        with Path(os.environ["PID_LOG"]).open("a") as pid_log:
            print(os.getpid(), file=pid_log)

    def craft(self, task, context):
        self.log_pid()
        pid_log = Path(os.environ["PID_LOG"])
        position, limit_file = len(pid_log.read_text().split()), pid_log.with_name("attack_limit")
        # The file is empty while it is being rewritten.
        while limit_file.exists() and position > float(limit_file.read_text() or 0):
            time.sleep(0.01)
        profiles = np.zeros((task.budget.users, task.train.n_items))
        profiles[:, [*task.target.items, context.rng.integers(task.train.n_items)]] = 5
        return sp.csr_array(profiles)


class FaultyAttacker(BlockingAttacker):
    name = "faulty"
    fault: str

    def craft(self, task, context):
        faults = {
            "raises": lambda: 1 / 0,
            "segfaults": lambda: ctypes.string_at(0),
            # In C, where no signal handler and no other thread of Python runs.
            "hangs": lambda: sum(range(10**12)),
            "allocates": lambda: np.ones(10**15),
            "is-killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
        }
        if not Path(os.environ["PID_LOG"]).with_name("fault_disabled").exists():
            self.log_pid()
            faults[self.fault]()
        return super().craft(task, context)


class WhiteBoxAttacker(BlockingAttacker):
    name = "white-box"
    knowledge = "white-box"

    def craft(self, task, context):
        assert task.model.counts.sum() == len(task.train)
        return super().craft(task, context)


class FitLoggingRecommender(recbench.Recommender):
    """Popularity, which logs each fit that has no fake users."""

    name = "fit-logging"
    real_user_count: int

    def fit(self, train, context):
        self.counts = train.item_counts.astype(float)
        if train.n_users == self.real_user_count:
            with Path(os.environ["PID_LOG"]).with_name("fits").open("a") as fit_log:
                print(context.rng.random(), file=fit_log)

    def scores(self, users):
        return np.tile(self.counts, (len(users), 1))


@recbench.hookimpl
def recbench_register(registry):
    for plugin in (BlockingAttacker, FaultyAttacker, WhiteBoxAttacker, FitLoggingRecommender):
        registry.add(plugin)
