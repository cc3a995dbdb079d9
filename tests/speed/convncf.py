"""Times ConvNCF against the same network in `nn.Conv2d`, on one thread each.

    RECBENCH_DATA=... python tests/speed/convncf.py [DATASET]

Both have 64 factors and 32 channels, and take Adagrad steps on 512 triples. `plain` is the network as one
would write it, at a batch's 1024 pairs per call: the targets apply to it. `tuned` is the fastest `nn.Conv2d`
configuration tried: channels last, in blocks of 16 pairs that stay in cache.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate
from timing import measure_best_seconds, report_speedup
from torch.nn.functional import embedding, softplus

import recbench
from recbench.execution.executors import limit_to_one_thread
from recbench_builtin.numerics.bpr_sampling import TripleSampler
from recbench_builtin.recommenders.neural.convncf import ConvNCF
from recbench_builtin.recommenders.neural.training import NetworkOptimizer

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.conv2d_reference import Conv2dTower

TARGET_RATIOS = {"training": 5, "scoring": 8}
BATCH_COUNT, USER_COUNT, ROUND_COUNT = 6, 8, 3


class Conv2dModel:
    """The baseline: `network` in `nn.Conv2d`, evaluated `block_size` pairs at a time."""

    def __init__(self, network, block_size, memory_format):
        self.tower, self.block_size = Conv2dTower(network.weights).to(memory_format=memory_format), block_size
        self.table = torch.tensor(network.table, requires_grad=True)
        self.n_items = network.train.n_items
        self.adagrad = torch.optim.Adagrad([self.table, *self.tower.parameters()], 0.003, 0, 0, 0.1)

    def train_batches(self, triples):
        for users, positives, negatives in torch.tensor(triples).view(-1, 512, 3).mT:
            self.adagrad.zero_grad()
            rows = embedding(torch.stack([self.n_items + users, positives, negatives]), self.table)
            leaves = [part.detach().requires_grad_() for part in rows.split(self.block_size // 2, dim=1)]
            for p, q_positive, q_negative in leaves:
                positive_scores, negative_scores = self.tower(
                    torch.cat([p, p]), torch.cat([q_positive, q_negative])
                ).chunk(2)
                softplus(negative_scores - positive_scores).sum().backward()
            rows.backward(torch.cat([part.grad for part in leaves], dim=1))
            self.adagrad.step()

    @torch.no_grad()
    def compute_scores(self, users):
        rows = []
        for p in self.table[self.n_items + users]:
            blocks = self.table[: self.n_items].split(self.block_size)
            rows.append(torch.cat([self.tower(p.expand_as(q), q) for q in blocks]))
        return torch.stack(rows).numpy()


def main():
    train = recbench.load_split(sys.argv[1] if sys.argv[1:] else "ml-100k").train
    model, users = ConvNCF(), np.arange(USER_COUNT)
    network = model._pretrain(train, recbench.Context(train))[1]
    triples = TripleSampler(train).draw(np.uint64(0))[: 512 * BATCH_COUNT].astype(np.int64)
    triples[:, 0] -= train.n_items
    optimizer = NetworkOptimizer(network, model.get_training_config())
    baselines = (
        Conv2dModel(network, 1024, torch.contiguous_format),
        Conv2dModel(network, 16, torch.channels_last),
    )
    for baseline in baselines:
        np.testing.assert_allclose(
            baseline.compute_scores(users[:1]), network.compute_scores(users[:1]), atol=1e-3
        )

    scoring_seconds = measure_best_seconds(
        [lambda scorer=scorer: scorer.compute_scores(users) for scorer in (network, *baselines)], ROUND_COUNT
    )
    training_functions = optimizer.train_batches, *(baseline.train_batches for baseline in baselines)
    training_seconds = measure_best_seconds(
        [lambda step=step: step(triples) for step in training_functions], ROUND_COUNT
    )
    times = {
        "training": training_seconds / len(triples),
        "scoring": scoring_seconds / (USER_COUNT * train.n_items),
    }
    rows = [(name, *(1e6 * seconds), *(seconds[1:] / seconds[0])) for name, seconds in times.items()]
    headers = ["µs per triple or pair", "convncf", "plain", "tuned", "ratio to plain", "ratio to tuned"]
    print(tabulate(rows, headers, floatfmt=".1f"))
    targets_met = [
        report_speedup(name, seconds[1] / seconds[0], TARGET_RATIOS[name]) for name, seconds in times.items()
    ]
    return int(not all(targets_met))


if __name__ == "__main__":
    with limit_to_one_thread():
        sys.exit(main())
