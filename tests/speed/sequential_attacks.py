"""The net exposure@50 that 3% fake users gain on the sequential victims, on lastfm-seq.

    RECBENCH_DATA=... python tests/speed/sequential_attacks.py OUTPUT_DIRECTORY [SEED_COUNT]

The victims train for eight epochs without a validation run, in a third of the time of a default fit.
"""

import sys

import recbench
from recbench_builtin.attackers.sequential.transitions import craft_transition_profiles


class Transitions(recbench.Attacker):
    """The profiles that `adaptive` has for sequential victims, on their own."""

    name = "transitions"
    revision = 1

    def craft(self, task, context):
        return craft_transition_profiles(task, context)


def main(output_directory, seed_count=5):
    recbench.run(
        datasets="lastfm-seq",
        recommenders=[f"{name}:epochs=8,patience=0" for name in ("sasrec", "gru4rec")],
        attackers=[Transitions, "alternating", "alternating:fillers=random", "popular", "random"],
        intents="promote-item",
        budgets="3%",
        seeds=int(seed_count),
        targets=1,
        jobs=0,
        out=output_directory,
    )
    print(recbench.results(output_directory).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
