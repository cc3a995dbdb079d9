"""Synthetic records with known net effects, and results directories that hold them."""

import numpy as np

from recbench import Record
from recbench.data import compute_hash
from recbench.storage.record import compute_trial_key

PROTOCOL = "v2, full ranking"


def create_records(effects, recommender="model", defence=None, *, ndcg=0.2, health=(), versions=(), **fields):
    """Return the finished records of one model, with one target for each seed.

    Args:
        effects: For each attacker, its net effect in points on each seed. `adaptive` knows the defence.
        recommender: The recommender's label.
        defence: The defence's label, or None.
        ndcg: The model's NDCG@10.
        health: Diagnostics to override.
        versions: Versions to override, by role. The default is the hash of each label.
        **fields: Fields of the records to override.
    """
    records = []
    for attacker, seed_effects in effects.items():
        labels = {"dataset": "log", "recommender": recommender, "attacker": attacker, "defence": defence}
        labels["intent"] = "promote-item"
        labels = {role: fields.get(role, label) for role, label in labels.items()}
        models = ["clean", "control", "attacked", *(["undefended"] if defence else [])]
        for seed, effect in enumerate(np.asarray(seed_effects, float).tolist()):
            values = labels | {
                "key": "key",
                "code_hash": compute_hash(recommender, defence),
                "budget": "2%",
                "seed": seed,
                "target": f"item-{seed}",
                "threat": "poisoning",
                "protocol": PROTOCOL,
                "knowledge": "query" if attacker == "adaptive" else "data",
                "knows_defence": bool(defence) and attacker == "adaptive",
                "device": "cpu",
                "selectors": {},
                "versions": {role: compute_hash(label) for role, label in labels.items() if label}
                | dict(versions),
                "request": {"target": 0, "max_ratings": "mean", "retrain": "fresh", "queries": None},
                "intent_traits": {"effect_name": "exposure@50", "effect_is_share": True},
                "status": "ok",
                "loss_clean": 0.0,
                "loss_control": -0.01 * seed,
                "loss_attacked": -0.01 * seed - effect / 100,
                "success": effect >= 5,
                "control_success": False,
                "accuracy": {model: {"ndcg@10": ndcg} for model in models},
                "health": {"baseline_margin": 0.1, "band_recall": 0.2, "band_share": 0.1} | dict(health),
            }
            values |= fields
            trial_id = compute_hash(labels, values["budget"], values["protocol"], values["seed"])[:20]
            records.append(Record(trial=trial_id, **values))
    return records


def create_unfinished_records(status, attacker, seed_count, recommender="model", defence=None, **fields):
    """Return failed or skipped records, which have no target."""
    effects = {attacker: np.zeros(seed_count)}
    return create_records(effects, recommender, defence, status=status, target=None, **fields)


def write_records(directory, records):
    """Store `records` as the current ones of a results directory, and return that."""
    (directory / "trials").mkdir(parents=True, exist_ok=True)
    for record in records:
        (directory / "trials" / f"{record.trial}.json").write_text(record.model_dump_json(), "utf-8")
    return directory


def write_trials(directory, records):
    """As `write_records`, with the keys that publishing needs."""
    keys = (compute_trial_key(record.trial, record.versions, record.device) for record in records)
    updated = [record.model_copy(update={"key": key}) for record, key in zip(records, keys, strict=True)]
    return write_records(directory, updated)
