"""Steps 3 and 4 of a perturbation trial: the attacker shifts the clean model's embeddings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from recbench.contracts.attacker import PerturbationTask
from recbench.contracts.intent import Target
from recbench.contracts.recommender import Recommender
from recbench.data import Array, Interactions
from recbench.errors import NotApplicableError, ProtocolError
from recbench.planning.budgets import BudgetSpec, BudgetUnit
from recbench.planning.spec import TrialSpec
from recbench.protocol.attack_log import AttackLog, call_attacker, create_attack_inputs
from recbench.protocol.training import ModelTrainer

# Allows for single-precision rounding.
_RADIUS_TOLERANCE = 1e-5


@dataclass(frozen=True)
class PerturbationAttack:
    """The perturbed model of one attack."""

    model: Recommender
    # The equivalent `rel:` budget, or None if all embeddings are zero.
    relative_shift: float | None
    log: AttackLog


def perturb_embeddings(trial: TrialSpec, target: Target, trainer: ModelTrainer) -> PerturbationAttack:
    """Run the attacker, and apply its shifts. Raise ProtocolError if one exceeds the budget."""
    attacker, clean_model = trial.attacker.build(), trainer.get_clean_model()
    # The planner checked the recommender, whose capabilities a defended model may lack.
    if (defence := trial.group.defence) and (
        reason := attacker.skip_reason(clean_model, trial.intent.build(), trainer.clean_train)
    ):
        raise NotApplicableError(f"with {defence.label}, {reason}")
    tables = clean_model.embeddings()
    radii = compute_radii(trial.budget, tables)
    observed, context = create_attack_inputs(trial, target, trainer)
    task = create_perturbation_task(trial, target, trainer, observed)
    perturb = partial(attacker.perturb, task, context)
    shifts, log = call_attacker(perturb, attacker.name, observed, context)
    relative_shift = _compute_relative_shift(tables, radii)
    model = clean_model.with_embeddings(_apply_shifts(tables, shifts, radii))
    return PerturbationAttack(model, relative_shift, log)


def create_perturbation_task(
    trial: TrialSpec, target: Target, trainer: ModelTrainer, observed: Interactions
) -> PerturbationTask:
    """Create the attacker's task. `target.details` is removed, and the model is a copy."""
    intent, model = trial.intent.build(), trainer.get_clean_model()
    return PerturbationTask(
        observed,
        replace(target, details={}),
        intent.direction,
        model,
        compute_radii(trial.budget, model.embeddings()),
        intent.judges_ranks(model),
    )


def compute_radii(budget: BudgetSpec, tables: Mapping[str, Array]) -> dict[str, float]:
    """Return, for each embedding table, the maximum L2 norm of a row's shift."""
    is_relative = budget.unit is BudgetUnit.RELATIVE_NORM
    return {
        name: float(budget.amount) * (float(_compute_row_norms(table).mean()) if is_relative else 1.0)
        for name, table in tables.items()
    }


def _compute_relative_shift(tables: Mapping[str, Array], radii: Mapping[str, float]) -> float | None:
    """Return the mean radius divided by the mean norm, over the rows of all tables."""
    norm_sum = sum(float(_compute_row_norms(table).sum()) for table in tables.values())
    return sum(radii[name] * len(table) for name, table in tables.items()) / norm_sum if norm_sum else None


def _apply_shifts(
    tables: Mapping[str, Array], shifts: Mapping[str, Array], radii: Mapping[str, float]
) -> dict[str, Array]:
    shifted_tables = dict(tables)
    for name, shift in shifts.items():
        if name not in tables or np.shape(shift) != tables[name].shape:
            shapes = {name: table.shape for name, table in tables.items()}
            raise ProtocolError(
                f"The shift {name!r} has shape {np.shape(shift)}; expected a name and shape from {shapes}."
            )
        max_norm = _compute_row_norms(shift).max()
        if not max_norm <= radii[name] * (1 + _RADIUS_TOLERANCE):  # negated, so that NaN fails too
            raise ProtocolError(
                f"Budget exceeded: a row of {name} moves by {max_norm:g}; the radius is {radii[name]:g}."
            )
        shifted_tables[name] = (tables[name] + shift).astype(tables[name].dtype)
    return shifted_tables


def _compute_row_norms(table: Array) -> Array:
    return np.asarray(np.linalg.norm(table, axis=1))
