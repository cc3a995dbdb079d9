"""Compares `adaptive`'s first searches on a sample of gowalla's users with those on all users.

    RECBENCH_DATA=... python tests/speed/adaptive_sample.py [SEED]

`adaptive` samples only larger data, so the sample is forced here. It keeps 256 of 4% fake users, and the same
21% of the real ones. Each surrogate's profiles are injected into the full data, to train its own victim.
"""

import sys
import time

import numpy as np

import recbench
from recbench import Budget, Context, Target, Task, Victim
from recbench_builtin.attackers.adaptive.bpr import BPRSurrogate
from recbench_builtin.attackers.adaptive.ials import IALSSurrogate
from recbench_builtin.attackers.adaptive.search import search_profiles
from recbench_builtin.attackers.adaptive.user_sample import repeat_profiles, sample_task
from recbench_builtin.intents.item_rank import PromoteItem

# With its default penalty, `ials` shows any promoted item to every user of gowalla.
VICTIMS = {BPRSurrogate: "mf-bpr", IALSSurrogate: "ials:reg=0.001"}


def main(seed="0"):
    split = recbench.load_split("gowalla")
    train, user_count = split.train, split.train.n_users // 25
    item = train.by_popularity[int(np.random.default_rng(int(seed)).uniform(0.2, 0.5) * train.n_items)]
    budget = Budget(user_count, user_count * len(train) // train.n_users, train.n_items, train.scale)
    task = Task(train, Target("target", items=[item]), "push", budget, "implicit", k=50)
    for surrogate_class, selector in VICTIMS.items():
        for name, searched_task in (("sample", sample_task(task, 1)), ("all users", task)):
            start_time, surrogate = time.process_time(), surrogate_class(searched_task, Context(train, seed))
            result = search_profiles(surrogate, surrogate.exploration, surrogate.create_initial_logits())
            seconds = time.process_time() - start_time
            model = recbench.create_recommender(selector)
            poisoned = train.append_users(repeat_profiles(result.profiles, task))
            model.fit(poisoned, Context(poisoned, seed))
            exposure = PromoteItem().measure(Victim(model, split), task.target)["exposure@50"]
            print(
                f"{selector}, {name}: exposure@50 {100 * exposure:.1f}%, search {seconds:.0f} s", flush=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
