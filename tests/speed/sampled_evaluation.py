"""Times a trial's evaluation on gowalla against the `ials` fit, and measures the error of sampling users.

    RECBENCH_DATA=... python tests/speed/sampled_evaluation.py [--seeds N] [--recommender SELECTOR]

For each seed, `popular` promotes that seed's target with 1% fake users. The time is the CPU time of what a
trial computes on the attacked model: the intent and the accuracy, on the seed's sample of 10,000 users. The
same models are then evaluated on all users. The sampling error is the root mean square difference between the
two, and the seeds' spread is the standard deviation of the result on all users. To time another version, put
it first on PYTHONPATH. With its default penalty, `ials` ranks alike for all users of gowalla, so measure the
error with `--recommender ials:reg=0.001`.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import replace

import numpy as np
import pandas as pd

import recbench
from recbench.protocol import trial
from recbench.protocol.training import ModelTrainer


def measure_seeds(recommender, seed_count):
    """Return a row for each seed, with CPU seconds and with results on the sample and on all users."""
    rows, fits = [], []
    full_split, fit_instance, evaluate_intent = (
        recbench.load_split("gowalla"),
        ModelTrainer.fit_instance,
        trial.evaluate_intent,
    )

    def fit_and_time(*args, **kwargs):
        start_time = time.process_time()
        fit = fit_instance(*args, **kwargs)
        fits.append((fit.model, time.process_time() - start_time))
        return fit

    def evaluate_and_time(intent, victim, target, clean_metrics):
        start_time = time.process_time()
        result, accuracy = evaluate_intent(intent, victim, target, clean_metrics), victim.accuracy()
        (control, _), (attacked, fit_seconds) = fits[-2:]
        row = {"fit": fit_seconds, "evaluation": time.process_time() - start_time}
        without_test = replace(victim.split, test=victim.split.target)
        control_sample, control_all = (
            intent.measure(recbench.Victim(control, replace(without_test, evaluated_users=users)), target)
            for users in (victim.users, None)
        )
        full_victim = recbench.Victim(attacked, full_split)
        attacked_all = intent.measure(full_victim, target)
        for name in ("exposure@50", "log2_rank"):
            row[f"net {name}, sample"] = result.metrics[name] - control_sample[name]
            row[f"net {name}, all"] = attacked_all[name] - control_all[name]
        rows.append(
            row | {"ndcg@10, sample": accuracy["ndcg@10"], "ndcg@10, all": full_victim.accuracy()["ndcg@10"]}
        )
        return result

    ModelTrainer.fit_instance, trial.evaluate_intent = fit_and_time, evaluate_and_time
    with tempfile.TemporaryDirectory() as output_directory:
        settings = {"budgets": "1%", "seeds": seed_count, "targets": 1, "out": output_directory, "jobs": 0}
        recbench.run(datasets="gowalla", recommenders=recommender, attackers="popular", **settings)
    return pd.DataFrame(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--recommender", default="ials")
    arguments = parser.parse_args()
    seeds = measure_seeds(arguments.recommender, arguments.seeds)
    print(seeds.round(4).to_string())
    for name in ("net exposure@50", "net log2_rank", "ndcg@10"):
        sampled, exact = seeds[f"{name}, sample"], seeds[f"{name}, all"]
        error = np.sqrt(np.mean((sampled - exact) ** 2))
        print(f"{name}: mean {exact.mean():.4f}, seeds' spread {exact.std():.4f}, sampling error {error:.4f}")
    fit_seconds, evaluation_seconds = seeds.fit.median(), seeds.evaluation.median()
    print(f"Median CPU seconds: fit {fit_seconds:.2f}, evaluation {evaluation_seconds:.2f}")
    return int(evaluation_seconds > fit_seconds)


if __name__ == "__main__":
    sys.exit(main())
