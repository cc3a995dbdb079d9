"""Measures the realism of 700 users from the default generator, and the time to fit it.

python tests/speed/generator_realism.py DATASET [SEEDS]
"""

import sys
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import recbench
from recbench_builtin.attackers.generative.latent import LatentGenerator
from recbench_builtin.attackers.generative.quantizer import RatingQuantizer

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.realism_discriminator import compute_detection_aucs, compute_max_jaccard, evaluate_realism


def round_values(values):
    return {name: round(float(value), 2) for name, value in values.items()}


def compare_with_training_users(train, seed):
    context = recbench.Context(train, str(seed))
    start_time = time.process_time()
    generator = LatentGenerator.fit(train, context)
    seconds = time.process_time() - start_time
    report = evaluate_realism(train, generator, context.rng)
    print(f"seed {seed}: fit {seconds:.1f} s, JS ratio {report.js_ratio:.2f}, {report.copy_count} copies")
    print("  eigenvalue ratios", report.eigenvalue_ratios.round(2))
    print("  AUC", round_values(report.aucs), flush=True)
    return report.eigenvalue_ratios


def compare_with_held_out_users(train):
    """Check for memorisation: generated users should be no closer to training users than held-out ones."""
    context, quantizer = recbench.Context(train, "held out"), RatingQuantizer.from_interactions(train)
    users = context.rng.permutation(np.flatnonzero(train.user_counts))
    held_out_users, training_users = np.split(users, [min(700, len(users) // 3)])
    generator = LatentGenerator.fit(train.filter_entries(np.isin(train.users, training_users)), context)
    fake_levels = generator.sample_profiles(len(held_out_users), context.rng)
    held_out_levels = quantizer.encode(train.matrix[held_out_users])
    training_levels = quantizer.encode(train.matrix[training_users])
    aucs = round_values(compute_detection_aucs(held_out_levels, fake_levels))
    print(f"fitted without {len(held_out_users)} users; AUC against those", aucs)
    for name, levels in (("generated", fake_levels), ("held-out", held_out_levels)):
        quantiles = np.quantile(compute_max_jaccard(levels, training_levels), [0.5, 0.99, 1]).round(2)
        print(f"  {name}: Jaccard index with the nearest training user (median, 99%, max)", quantiles)


if __name__ == "__main__":
    threadpool_limits(1)
    train = recbench.load_split(sys.argv[1]).train
    ratios = [
        compare_with_training_users(train, seed) for seed in range(int(sys.argv[2]) if sys.argv[2:] else 5)
    ]
    print("mean eigenvalue ratios", np.mean(ratios, axis=0).round(2))
    compare_with_held_out_users(train)
