"""The hook that the entry point names. Plugins registered by import path are imported on first use."""

from pathlib import Path

import recbench


@recbench.hookimpl
def recbench_register(registry: recbench.Registry) -> None:
    registry.add("recbench_example.most_rated:MostRated", kind="recommender", name="most-rated")
    registry.add("recbench_example.target_only:TargetOnly", kind="attacker", name="target-only")
    registry.add_suite(Path(__file__).with_name("example.toml"))
