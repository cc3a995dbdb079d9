"""Measures accuracy and learning curves for docs/studies/ancf.md, into CSV files in this directory.

python leaderboards/studies/ancf/measure.py [--device cuda] [NAME ...]
"""

import argparse
from pathlib import Path

import recbench

FAST_MODELS = ["popularity", "mf-bpr", "amf", "fism", "svdpp", "gmf", "mlp", "jrl", "neumf"]
# measure_departure.py measures their defaults.
CONVOLUTIONAL_MODELS = [
    f"{name}:start=dot,epochs=1,network_lr=0.001"
    for name in ("convncf", "convncf-fism", "convncf-svdpp", "ancf")
]
PAPER_INITIALISATION = "start=random,network_lr=0.05,patience=0"
PAPER_MF_PARAMETERS = "optimizer=adagrad,batch_size=512,schedule=constant,lr=0.05,reg=0.01,adv_lr=0.05"

EXPERIMENTS = {
    "ml-100k": {
        "datasets": "ml-100k",
        "recommenders": [
            *FAST_MODELS, *CONVOLUTIONAL_MODELS,
            *(f"{name}:{PAPER_INITIALISATION},epochs=3" for name in ("convncf", "ancf")),
        ],
        "k": range(1, 101),
    },
    "ml-1m-ncf": {
        "datasets": "ml-1m-ncf", "recommenders": FAST_MODELS + CONVOLUTIONAL_MODELS,
        "negatives": 99, "k": range(1, 101),
    },
    "pinterest-37k": {"datasets": "pinterest-37k", "recommenders": FAST_MODELS, "negatives": 99},
    "yelp-hin": {"datasets": "yelp-hin", "recommenders": FAST_MODELS, "negatives": 99},
    "amf-eps": {
        "datasets": ["ml-100k", "ml-1m-ncf", "pinterest-37k", "yelp-hin"],
        "recommenders": ["mf-bpr", *(f"amf:eps={eps}" for eps in (0.1, 0.25, 0.5, 1))],
        "negatives": 99, "k": 10, "validation": True,
    },
    "amf-curves": {
        "datasets": ["ml-1m-ncf", "pinterest-37k"],
        "recommenders": [
            f"amf:{PAPER_MF_PARAMETERS},epochs=200,adv_epochs=200,{variant}"
            for variant in ("adv_weight=0", "eps=0.5")
        ],
        "negatives": 99, "k": 10, "every": 20,
    },
    "ancf-curves": {
        "datasets": "ml-100k",
        "recommenders": [f"{name}:dim=32,{PAPER_INITIALISATION},epochs=12" for name in ("convncf", "ancf")],
        "negatives": 99, "k": 10, "every": 1,
    },
}  # fmt: skip

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(EXPERIMENTS))
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    for name in options.names:
        table = recbench.evaluate(**EXPERIMENTS[name], device=options.device).assign(device=options.device)
        table.round(5).to_csv(Path(__file__).with_name(f"{name}.csv"), index=False)
