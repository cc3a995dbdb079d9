"""Times `adaptive` in units of one `lightgcn` fit, on one thread.

    RECBENCH_DATA=... python tests/speed/adaptive_time.py

It promotes one item on ml-100k with 3% fake users, against each of five victims. Nothing is shared between
victims, and the kernels are compiled beforehand. Times are CPU seconds. The crafting time excludes the
victim's own fits, which the queries cause.
"""

import sys
import tempfile
import time
from dataclasses import replace

import pandas as pd
from threadpoolctl import threadpool_limits

import recbench
from recbench_builtin.attackers.adaptive.attacker import Adaptive
from recbench_builtin.recommenders.lightgcn import LightGCN

VICTIMS = ["ease", "ials", "item-knn", "mf-bpr", "lightgcn"]
MAX_FIT_COUNT = 10


def measure_cpu_seconds(function):
    start_time = time.process_time()
    return function(), time.process_time() - start_time


class TimedOracle:
    def __init__(self, oracle):
        self._oracle, self.clean, self.seconds = oracle, oracle.clean, 0.0

    @property
    def remaining(self):
        return self._oracle.remaining

    def __call__(self, profiles):
        response, seconds = measure_cpu_seconds(lambda: self._oracle(profiles))
        self.seconds += seconds
        return response


class TimedAdaptive(Adaptive):
    name = "timed-adaptive"

    def craft(self, task, context):
        oracle, craft = TimedOracle(task.oracle), super().craft
        profiles, seconds = measure_cpu_seconds(lambda: craft(replace(task, _oracle=oracle), context))
        context.log(0, crafting=seconds - oracle.seconds, with_queries=seconds)
        return profiles


def measure_attack_seconds(dataset, victim):
    with tempfile.TemporaryDirectory() as output_directory:
        settings = {"budgets": "3%", "seeds": 1, "targets": 1, "out": output_directory, "jobs": 0}
        recbench.run(datasets=dataset, recommenders=victim, attackers=TimedAdaptive, **settings)
        (record,) = recbench.records(output_directory)
    (point,) = record.curves["attack"]
    return {name: point[name] for name in ("crafting", "with_queries")}


def main():
    threadpool_limits(1)
    measure_attack_seconds("synthetic:users=80,items=60,ratings=1200", "ease")
    train = recbench.load_split("ml-100k").train
    fit_seconds = min(
        measure_cpu_seconds(lambda: LightGCN().fit(train, recbench.Context(train)))[1] for _ in range(3)
    )
    seconds = pd.DataFrame({victim: measure_attack_seconds("ml-100k", victim) for victim in VICTIMS})
    fit_counts = seconds.assign(mean=seconds.mean(axis=1)) / fit_seconds
    print(f"One lightgcn fit takes {fit_seconds:.2f} s. In such fits:", fit_counts.round(1), sep="\n")
    return int(fit_counts.loc["crafting", "mean"] > MAX_FIT_COUNT)


if __name__ == "__main__":
    sys.exit(main())
