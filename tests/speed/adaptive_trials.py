"""Runs `adaptive`, and prints each trial's effect and the CPU time of its attack.

    RECBENCH_DATA=... python tests/speed/adaptive_trials.py DATASET RECOMMENDER... [OPTIONS]

The trials form one run on one thread, so they share stages. With `--separate`, each budget then also gets its
own run, which must have the same effects. An attack's time includes its queries. The kernels are loaded
beforehand. To compare with another version, put that first on PYTHONPATH.
"""

import argparse
import os
import tempfile
import time

import pandas as pd

import recbench
from recbench.protocol import poisoning
from recbench.protocol.oracle import RetrainingOracle

WARM_UP_DATASET = "synthetic:users=80,items=60,ratings=1200"


def run_trials(**settings):
    """Return a row for each trial. `queries` is the part of `attack` that the victim's retraining takes."""
    seconds, query_seconds = {}, []
    craft_profiles, query = poisoning.craft_profiles, RetrainingOracle.__call__

    def craft_and_time(trial, *args):
        query_seconds.clear()
        start_time, attack = time.process_time(), craft_profiles(trial, *args)
        key = trial.group.seed, trial.group.recommender.label, str(trial.budget)
        seconds[key] = time.process_time() - start_time, sum(query_seconds)
        return attack

    def query_and_time(*args):
        start_time, response = time.process_time(), query(*args)
        query_seconds.append(time.process_time() - start_time)
        return response

    poisoning.craft_profiles, RetrainingOracle.__call__ = craft_and_time, query_and_time
    with tempfile.TemporaryDirectory() as output_directory:
        recbench.run(attackers="adaptive", targets=1, out=output_directory, jobs=0, **settings)
        rows = [
            (
                *(key := (record.seed, record.recommender, record.budget)),
                *seconds[key],
                100 * (record.loss_control - record.loss_attacked),
                " ".join(f"{-100 * response.loss:.1f}" for response in record.trace),
            )
            for record in recbench.records(output_directory)
        ]
    poisoning.craft_profiles, RetrainingOracle.__call__ = craft_profiles, query
    columns = ["seed", "recommender", "budget", "attack", "queries", "effect", "responses"]
    return pd.DataFrame(rows, columns=columns).set_index(columns[:3]).sort_index()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("recommenders", nargs="+")
    parser.add_argument("--budgets", nargs="+", default=["0.5%", "1%", "2%", "4%", "8%"])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--separate", action="store_true")
    arguments = parser.parse_args()
    os.environ["RECBENCH_CACHE_GB"] = "0"
    settings = {
        "recommenders": arguments.recommenders,
        "seeds": arguments.seeds,
        "queries": arguments.queries,
    }
    run_trials(**settings | {"datasets": WARM_UP_DATASET, "budgets": "1", "seeds": 1, "queries": 4})
    settings["datasets"] = arguments.dataset
    grid = run_trials(budgets=arguments.budgets, **settings)
    print(grid.round(3).to_string())
    print(
        f"One run: {grid.attack.sum():.1f} s, of which the queries take {grid.queries.sum():.1f} s.",
        flush=True,
    )
    if arguments.separate:
        separate = pd.concat(
            run_trials(budgets=budget, **settings) for budget in arguments.budgets
        ).sort_index()
        pd.testing.assert_series_equal(separate.effect, grid.effect, check_exact=True)
        ratio = grid.attack.sum() / separate.attack.sum()
        print(f"A run for each budget: {separate.attack.sum():.1f} s. One run takes {ratio:.2f} of that.")


if __name__ == "__main__":
    main()
