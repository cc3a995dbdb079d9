"""Times every built-in plugin on every dataset, on one thread, and prints CSV.

    RECBENCH_DATA=... python tests/speed/every_plugin.py [-d DATASET].. [--limit SECONDS] [--device DEVICE]
        [KIND or SELECTOR]..

A recommender is fitted and then ranks the catalogue for every test user. An attacker gets one target of
`promote-item` on `als` (`ials` without ratings) and 20 queries, whose time counts. An intent draws a target
and evaluates that model. A defence fits that model through itself (`mf-bpr` if it needs a loss). Every plugin
runs in a separate process, whose peak memory includes the data.
A plugin that takes under two seconds runs again, to exclude loading its kernels.
"""

import argparse
import multiprocessing
import resource
import sys
import time
import warnings
from functools import partial

from pebble import ProcessExpired, ProcessPool
from timing import TEN_MILLION, measure_wall_seconds

import recbench
from recbench.contracts.victim import Victim
from recbench.data import create_rng
from recbench.execution.executors import limit_to_one_thread
from recbench.execution.resources import choose_worker_count
from recbench.planning.plan import create_plan
from recbench.planning.suite import Suite
from recbench.protocol.accuracy import SharedStages
from recbench.protocol.baselines import compute_baselines, create_trainer
from recbench.protocol.intent_evaluation import evaluate_intent
from recbench.protocol.poisoning import craft_profiles
from recbench.protocol.trial import run_trial
from recbench.registry.discovery import discover_plugins
from recbench_builtin.numerics.devices import require_device

DATASETS = ["ml-100k", "ml-1m-ncf", "gowalla", TEN_MILLION]
# These need a file or a program.
EXCLUDED_PLUGINS = {"replay", "command"}
REGISTRY = discover_plugins(())
SPLIT_CACHE, STAGE_CACHE = {}, SharedStages()
DEFAULTS = {"recommenders": "als", "attackers": "placebo", "intents": "promote-item", "device": "cpu"}


def plan_trial(dataset, **plugins):
    """Return one trial and its split. Raise InputError if it is skipped or does not fit in memory."""
    suite = Suite(datasets=dataset, seeds=1, targets=1, queries=20, **DEFAULTS | plugins)
    plan = create_plan(REGISTRY, [suite], SPLIT_CACHE)
    # A perturbation attacker has its own default budget.
    if len(plan.trials) > 1:
        plan = create_plan(REGISTRY, [suite.model_copy(update={"budgets": ["3%"]})], SPLIT_CACHE)
    (trial,) = plan.trials
    if plan.planning_failures:
        raise recbench.InputError(plan.planning_failures[trial].reason)
    choose_worker_count(plan, 1)
    return trial, plan.splits[trial.group.split_fingerprint]


def time_recommender(dataset, name):
    trial, split = plan_trial(dataset, recommenders=name)
    fitted = create_trainer(trial.group, split, SharedStages()).fit("clean", split.train)
    return fitted.seconds, measure_wall_seconds(Victim(fitted.model, split).accuracy)


def time_attacker(dataset, name):
    trial, split = plan_trial(dataset, attackers=name, **get_victim_settings(dataset))
    trainer = create_trainer(trial.group, split, STAGE_CACHE)
    if trial.threat == "perturbation":
        (baseline,) = compute_baselines([trial], split, STAGE_CACHE)
        return run_trial(trial, baseline, split, STAGE_CACHE).record.seconds["attack"], None
    target = next(
        iter(trial.intent.build().targets(Victim(trainer.get_clean_model(), split), create_rng("target")))
    )
    # New stages, so that a second run does not reuse the attacker's pre-training.
    trainer = create_trainer(trial.group, split, SharedStages())
    trainer.get_clean_model()
    return measure_wall_seconds(partial(craft_profiles, trial, target, split, trainer)), None


def time_intent(dataset, name):
    trial, split = plan_trial(dataset, intents=name, **get_victim_settings(dataset))
    plugin, victim = (
        trial.intent.build(),
        Victim(create_trainer(trial.group, split, STAGE_CACHE).get_clean_model(), split),
    )

    def evaluate_first_target():
        evaluate_intent(plugin, victim, next(iter(plugin.targets(victim, create_rng("target")))))

    return measure_wall_seconds(evaluate_first_target), None


def time_defence(dataset, name):
    needs_loss = name.partition(":")[0] in ("pamacf", "truncated-loss")
    settings = {"recommenders": "mf-bpr"} if needs_loss else get_victim_settings(dataset)
    trial, split = plan_trial(dataset, defences=name, **settings)
    trainer = create_trainer(trial.group, split, SharedStages())
    return measure_wall_seconds(partial(trainer.fit, "clean", split.train)), None


def get_victim_settings(dataset):
    """Return the victim's settings: `als`, or `ials` on data without ratings."""
    return {"recommenders": "ials" if dataset == "gowalla" else "als"}


# Every function returns the plugin's time, and the ranking time or None.
TIMING_FUNCTIONS = {
    "recommender": time_recommender,
    "attacker": time_attacker,
    "intent": time_intent,
    "defence": time_defence,
}


def measure_plugin(kind, dataset, name):
    """Return the plugin's time, the ranking time or None, and the peak resident size in GiB."""
    require_device(DEFAULTS["device"])  # excludes GPU initialisation from the time
    start_time = time.perf_counter()
    seconds = TIMING_FUNCTIONS[kind](dataset, name)
    if time.perf_counter() - start_time < 2:
        seconds = TIMING_FUNCTIONS[kind](dataset, name)
    return *seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def create_csv_fields(kind, dataset, name, timeout):
    """Measure a plugin in a forked process, which inherits the data and the clean victim."""
    with ProcessPool(1, context=multiprocessing.get_context("fork")) as pool:
        try:
            numbers = pool.schedule(measure_plugin, (kind, dataset, name), timeout=timeout).result()
        except TimeoutError:
            return f",,,over {timeout:g} s"
        except (recbench.InputError, ProcessExpired) as error:
            return ',,,"{}"'.format(str(error).replace('"', "'"))
    return ",".join("" if number is None else f"{number:.3g}" for number in numbers) + ","


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("selectors", nargs="*")
    parser.add_argument("-d", "--dataset", action="append")
    parser.add_argument("--limit", type=float, default=60)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    DEFAULTS["device"] = options.device
    requested = options.selectors or TIMING_FUNCTIONS
    warnings.simplefilter("ignore")
    import torch._dynamo  # noqa: F401 (torch's optimisers import it, which takes seconds)

    print("kind,name,dataset,seconds,ranking_seconds,peak_gb,note")
    with limit_to_one_thread():
        for dataset in options.dataset or DATASETS:
            SPLIT_CACHE.clear()
            trial, split = plan_trial(dataset, **get_victim_settings(dataset))
            create_trainer(trial.group, split, STAGE_CACHE).get_clean_model()
            label = "10M" if dataset == TEN_MILLION else dataset
            for kind in TIMING_FUNCTIONS:
                names = sorted(REGISTRY.list_names(kind) - EXCLUDED_PLUGINS) if kind in requested else []
                names += [
                    selector for selector in requested if selector.split(":")[0] in REGISTRY.list_names(kind)
                ]
                for name in names:
                    fields = create_csv_fields(kind, dataset, name, options.limit)
                    print(f'{kind},"{name}",{label},{fields}', flush=True)


if __name__ == "__main__":
    sys.exit(main())
