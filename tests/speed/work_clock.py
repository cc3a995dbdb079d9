"""A plugin file that totals a worker's CPU time in fitting, attacking, evaluation and realism metrics.

It writes the total, as one double, to the file that the environment variable WORK_CLOCK names.
"""

import functools
import multiprocessing
import os
import struct
import time

import recbench


class CpuTimer:
    """Accumulates the CPU time of the instrumented methods in the file at `path`."""

    def __init__(self, path):
        self.total_seconds = 0.0
        self.file_descriptor = os.open(path, os.O_WRONLY)

    def instrument_method(self, cls, method_name):
        method = getattr(cls, method_name)

        @functools.wraps(method)
        def timed_method(*args, **kwargs):
            start_time = time.process_time()
            try:
                return method(*args, **kwargs)
            finally:
                self.total_seconds += time.process_time() - start_time
                os.pwrite(self.file_descriptor, struct.pack("d", self.total_seconds), 0)

        setattr(cls, method_name, timed_method)


if multiprocessing.parent_process():
    from recbench.metrics.realism import RealismEvaluator
    from recbench_builtin.attackers.shilling.base import ShillingAttacker
    from recbench_builtin.intents.item_rank import ItemRankIntent
    from recbench_builtin.recommenders.als import ALS

    timer = CpuTimer(os.environ["WORK_CLOCK"])
    timer.instrument_method(ALS, "fit")
    timer.instrument_method(ShillingAttacker, "craft")
    timer.instrument_method(ItemRankIntent, "measure")
    timer.instrument_method(recbench.Victim, "accuracy")
    timer.instrument_method(RealismEvaluator, "measure")


@recbench.hookimpl
def recbench_register(registry):
    """Register nothing. The hook makes this file valid for --plugin."""
