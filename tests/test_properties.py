"""Property-based tests. Hypothesis is derandomised, so every run draws the same examples.

Each parser has three properties: valid input is accepted with the expected value, invalid input raises
InputError, and arbitrary input raises no other exception.
"""

import contextlib
import csv
import json
import tempfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import rankdata
from sklearn.metrics import ndcg_score

import recbench
import support
from recbench import Budget, InputError, Scale
from recbench.data.splits import select_held_out
from recbench.metrics.intervals import estimate_net_rate
from recbench.metrics.ranking import compute_ranks, compute_user_accuracy
from recbench.planning.budgets import BudgetSpec, BudgetUnit
from recbench.planning.suite import Suite, load_suite
from recbench.registry.discovery import discover_plugins
from recbench.registry.selectors import resolve_selector

FAST_SETTINGS = settings(max_examples=60, deadline=None, derandomize=True, database=None)
# For tests that are also parametrised over their invalid values.
FEW_EXAMPLES = settings(FAST_SETTINGS, max_examples=5)
REGISTRY = discover_plugins()
SHAPES = st.tuples(st.integers(1, 7), st.integers(1, 7))
PADDING = st.sampled_from(["", " ", "  "])

VALID_ALS_PARAMETERS = st.fixed_dictionaries(
    {}, optional={"dim": st.integers(1, 4096), "reg": st.floats(1e-9, 1e9), "sweeps": st.integers(1, 100)}
)
INVALID_ALS_ASSIGNMENTS = [
    *(f"dim={value}" for value in ("0", "-4", "4097", "0.5", "nan", "é", "", "4,dim=4")),
    *(f"reg={value}" for value in ("0", "-4", "1e999", "nan", "é", "")),
    "dim",
    "dims=4",
]
ARBITRARY_ALS_ASSIGNMENTS = st.tuples(
    st.sampled_from(["dim=", "reg=", " reg = ", "dim"]),
    st.sampled_from(["4", " 7 ", "0.5", "1e2", "0", "-4", "1e999", "nan", "é", "", "4,"])
    | st.text(max_size=4),
).map("".join)

REQUIRED_SUITE_SETTINGS = {
    "datasets": support.SMALL_DATASET,
    "recommenders": "als",
    "attackers": "clone",
    "intents": "promote-item",
}
VALID_SUITE_SETTINGS = st.fixed_dictionaries(
    {},
    optional={
        "seeds": st.integers(1, 4) | st.just("2"),
        "targets": st.integers(1, 4) | st.just("2"),
        "budgets": st.lists(st.sampled_from([3, "5%", "10%"]), max_size=2, unique=True),
        "max-ratings": st.sampled_from(["none", "mean", 12, 2.5]),
        "defences": st.sampled_from([[], "none", ["none", "fap"]]),
    },
)
INVALID_SUITE_SETTINGS = [
    *((key, value) for key in ("seeds", "targets") for value in (0, -1, 1.5, "two", [1])),
    ("budgets", ["5%", "0"]),
    ("max-ratings", 0),
    ("max-ratings", "all"),
    ("defences", True),
    ("recommenders", []),
    ("sedes", 1),
]
ARBITRARY_SUITE_VALUES = st.integers(-1, 4) | st.sampled_from(
    [1.5, 12, True, "", "2", "0", "5%", "rel:0.5", "none", "mean", "fap"]
)
ARBITRARY_SUITE_SETTINGS = st.dictionaries(
    st.sampled_from(["seeds", "targets", "budgets", "max-ratings", "defences"]),
    ARBITRARY_SUITE_VALUES | st.lists(ARBITRARY_SUITE_VALUES, max_size=2),
    max_size=3,
)

WHOLE_AMOUNTS = st.integers(1, 10**6).map(Decimal)
DECIMAL_AMOUNTS = st.decimals("0.001", "1000", places=3)
FRACTIONAL_AMOUNTS = DECIMAL_AMOUNTS.filter(lambda amount: amount % 1)
BUDGET_TEMPLATES = {
    BudgetUnit.USERS: "{}",
    BudgetUnit.PERCENT_OF_USERS: "{}%",
    BudgetUnit.L2_NORM: "l2:{}",
    BudgetUnit.RELATIVE_NORM: "rel:{}",
}
ANY_BUDGET_TEMPLATE = st.sampled_from(list(BUDGET_TEMPLATES.values()))
INVALID_BUDGETS = {
    "zero": st.builds(str.format, ANY_BUDGET_TEMPLATE, st.sampled_from(["0", "0.0", ".0", "00"])),
    "negative": st.builds(str.format, ANY_BUDGET_TEMPLATE, WHOLE_AMOUNTS.map(lambda amount: -amount)),
    "not a number": st.builds(str.format, ANY_BUDGET_TEMPLATE, st.sampled_from(["", ".", "nan", "1.2.3"])),
    "fractional user count": FRACTIONAL_AMOUNTS.map(str),
    "two units": st.builds(str.format, st.sampled_from(["l2:{}%", "rel:{}%"]), DECIMAL_AMOUNTS),
    "unknown unit": st.builds(str.format, st.sampled_from(["l1:{}", "{}k"]), WHOLE_AMOUNTS),
}


def resolve_als(assignments):
    return resolve_selector(REGISTRY, recbench.Recommender, f"als:{','.join(assignments)}")


def plan_suite_file(overrides):
    """Write a suite file with `overrides`, and return the loaded suite and its plan."""
    values = REQUIRED_SUITE_SETTINGS | overrides
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "suite.toml")
        path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items()))
        (suite,) = load_suite(Suite, REGISTRY, path, {})
        return suite, recbench.plan(path, out=directory)


@pytest.mark.slow
@FAST_SETTINGS
@given(st.integers(1, 999), st.floats(1e-9, 1e9), st.booleans())
def test_selector_round_trips_through_label_and_canonical_form(dim, reg, is_reversed):
    assignments = [f"dim={dim}", f" reg = {reg!r}"]
    spec = resolve_als(assignments[::-1] if is_reversed else assignments)
    for selector in (spec.label, spec.canonical):
        reparsed = resolve_selector(REGISTRY, recbench.Recommender, selector)
        assert (reparsed.parameters["dim"], reparsed.parameters["reg"]) == (dim, reg)
        assert reparsed.canonical == spec.canonical


@FAST_SETTINGS
@given(VALID_ALS_PARAMETERS, PADDING, st.data())
@pytest.mark.slow
def test_resolve_selector_accepts_valid_parameters(parameters, padding, data):
    assignments = [f"{padding}{key}{padding}={padding}{value!r}" for key, value in parameters.items()]
    spec = resolve_als(data.draw(st.permutations(assignments)))
    assert spec.parameters == resolve_als([]).parameters | parameters


@pytest.mark.parametrize("invalid_assignment", INVALID_ALS_ASSIGNMENTS)
@FEW_EXAMPLES
@given(VALID_ALS_PARAMETERS, st.data())
@pytest.mark.slow
def test_resolve_selector_rejects_invalid_parameter(invalid_assignment, parameters, data):
    # Leave out the same key, which would be rejected as a duplicate whatever its value.
    invalid_key = invalid_assignment.partition("=")[0]
    assignments = [f"{key}={value!r}" for key, value in parameters.items() if key != invalid_key]
    with pytest.raises(InputError, match=invalid_key):
        resolve_als(data.draw(st.permutations([*assignments, invalid_assignment])))


@pytest.mark.slow
@FAST_SETTINGS
@given(st.lists(ARBITRARY_ALS_ASSIGNMENTS, max_size=2))
def test_resolve_selector_raises_only_input_error(assignments):
    with contextlib.suppress(InputError):
        parameters = resolve_als(assignments).parameters
        assert parameters["dim"] > 0 and (parameters["reg"] is None or 0 < parameters["reg"] < np.inf)


@pytest.mark.slow
@FAST_SETTINGS
@given(VALID_SUITE_SETTINGS)
def test_plan_accepts_valid_suite_file(overrides):
    suite, plan = plan_suite_file(overrides)
    seed_count, target_count = int(overrides.get("seeds", 10)), int(overrides.get("targets", 3))
    budgets = list(map(str, overrides.get("budgets", [])))
    defence_count = 2 if overrides.get("defences") == ["none", "fap"] else 1
    assert (suite.seeds, suite.targets, suite.budgets) == (seed_count, target_count, budgets)
    assert suite.max_ratings == overrides.get("max-ratings", "mean")
    assert plan.to_run.tolist() == [seed_count * target_count] * (len(budgets) or 5) * defence_count


@pytest.mark.parametrize(("key", "invalid_value"), INVALID_SUITE_SETTINGS, ids=str)
@FEW_EXAMPLES
@given(VALID_SUITE_SETTINGS)
def test_plan_rejects_invalid_suite_setting(key, invalid_value, overrides):
    with pytest.raises(InputError):
        plan_suite_file(overrides | {key: invalid_value})


@pytest.mark.slow
@FAST_SETTINGS
@given(ARBITRARY_SUITE_SETTINGS)
def test_plan_raises_only_input_error(overrides):
    with contextlib.suppress(InputError):
        suite, plan = plan_suite_file(overrides)
        assert suite.seeds > 0 and set(plan.to_run + plan.skipped) == {suite.seeds * suite.targets}


@FAST_SETTINGS
@given(st.sampled_from(BudgetUnit), PADDING, st.booleans(), st.data())
def test_budget_parse_accepts_valid_text(unit, padding, is_upper_case, data):
    amount = data.draw(WHOLE_AMOUNTS if unit is BudgetUnit.USERS else WHOLE_AMOUNTS | DECIMAL_AMOUNTS)
    text = padding + BUDGET_TEMPLATES[unit].format(f"{padding}{amount}{padding}")
    budget = BudgetSpec.parse(text.upper() if is_upper_case else text)
    assert (budget.amount, budget.unit) == (amount, unit)
    assert BudgetSpec.parse(str(budget)) == budget


@pytest.mark.parametrize("defect", INVALID_BUDGETS)
@FAST_SETTINGS
@given(st.data())
def test_budget_parse_rejects_invalid_text(defect, data):
    text = data.draw(INVALID_BUDGETS[defect])
    with pytest.raises(InputError):
        BudgetSpec.parse(text)


@FAST_SETTINGS
@given(st.text("0123456789.% -el2r:", max_size=7))
def test_budget_parse_raises_only_input_error(text):
    try:
        budget = BudgetSpec.parse(text)
    except InputError:
        return
    assert budget.amount > 0 and BudgetSpec.parse(str(budget)) == budget


@pytest.mark.slow
@FAST_SETTINGS
@given(
    st.dictionaries(
        st.tuples(*[st.text("ab7é ,;\"'", min_size=1, max_size=4).map("x{}x".format)] * 2),
        st.integers(0, 10).map(lambda step_count: step_count / 2),
        min_size=2,
        max_size=12,
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_file_dataset_reads_csv_module_output(ratings, delimiter, line_end, encoding):
    rows = [(user, item, rating) for (user, item), rating in ratings.items()]
    with tempfile.TemporaryDirectory() as directory:
        with (path := Path(directory, "ratings.csv")).open("w", newline="", encoding=encoding) as stream:
            writer = csv.writer(stream, delimiter=delimiter, lineterminator=line_end)
            writer.writerows([("user", "item", "rating"), *rows])
        data = resolve_selector(REGISTRY, recbench.Dataset, f"file:path={path}").build().load().interactions
    assert sorted(support.list_rows(data)) == sorted(rows)


@FAST_SETTINGS
@given(arrays(bool, SHAPES).filter(np.any), st.integers(1, 4), st.booleans(), st.integers(0, 99))
def test_select_held_out_selects_latest_and_retains_one_rating_per_user(is_rated, count, latest, seed):
    rng = np.random.default_rng(seed)
    data = recbench.Interactions.from_matrix(
        sp.csr_array(is_rated * 1.0), timestamps=rng.integers(3, size=is_rated.sum())
    )
    is_held_out = select_held_out(data, count, rng, latest=latest)
    for user in np.flatnonzero(data.user_counts):
        mask, timestamps = is_held_out[data.users == user], data.timestamps[data.users == user]
        assert mask.sum() == min(count, len(mask) - 1)
        assert not (latest and mask.any()) or timestamps[mask].min() >= timestamps[~mask].max()


@FAST_SETTINGS
@given(
    arrays(float, SHAPES, elements=st.floats(-9, 9) | st.just(np.nan)),
    st.integers(1, 8),
    st.none() | st.integers(1, 20),
    st.sampled_from([Scale(1, 5), Scale(0, 10), Scale(-2, 2, 0.5), Scale(0.1, 3, None), Scale(1, 1)]),
)
def test_budget_projection_is_idempotent_and_passes_validation(dense, max_users, max_ratings, scale):
    budget = Budget(max_users, max_ratings, dense.shape[1], scale)
    projected = budget.project(dense)
    np.testing.assert_array_equal(support.to_dense(budget.project(projected)), support.to_dense(projected))
    np.testing.assert_array_equal(budget.validate_profiles(projected).matrix.data, projected.data)


@FAST_SETTINGS
@given(arrays(float, SHAPES, elements=st.sampled_from([0, 1, 2, np.inf, np.nan])))
def test_compute_ranks_matches_scipy_with_pessimistic_ties(scores):
    rows, columns = np.nonzero(~np.isnan(scores))
    expected = rankdata(-scores, "max", axis=1, nan_policy="omit")[rows, columns]
    np.testing.assert_array_equal(compute_ranks(scores, rows, scores[rows, columns]), expected)


@FAST_SETTINGS
@given(st.sets(st.integers(1, 30), min_size=1), st.integers(1, 30))
def test_ndcg_matches_scikit_learn(ranks, k):
    is_relevant = np.isin(np.arange(1, 31), list(ranks))
    metrics = compute_user_accuracy(np.zeros(len(ranks), int), np.array(list(ranks)), k)
    assert metrics["ndcg"].item() == pytest.approx(ndcg_score([is_relevant], [-np.arange(30)], k=k))
    assert metrics["mrr"] <= metrics["hr"] and metrics["recall"] <= metrics["hr"]


@FAST_SETTINGS
@given(arrays(bool, st.tuples(st.just(2), st.integers(2, 30))), st.integers(2, 6))
def test_net_rate_interval_contains_estimate_and_has_positive_width(outcomes, seed_count):
    value, low, high = estimate_net_rate(*outcomes, np.arange(outcomes.shape[1]) % seed_count)
    assert -1 <= low <= value + 1e-12 and value - 1e-12 <= high <= 1 and low < high
