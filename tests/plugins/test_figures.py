import numpy as np
import pytest
from scipy import stats

import recbench
import support
from recbench_builtin.figures import budgets, groups, progress, realism, sweep

INTENTS = [
    "remove-top-item",
    "lower-item-mean",
    "lower-top-user",
    "raise-group-error:groups=2",
    "close-group-gap",
]


@pytest.fixture(scope="module")
def results_directory(tmp_path_factory):
    class DollarSignAttacker(support.TargetOnlyAttacker):
        name = r"$\nonsense{$"

    out = tmp_path_factory.mktemp("results")
    attackers = ["zero-order:steps=2,directions=1,early_stop=false", DollarSignAttacker]
    settings = {"recommenders": "als", "attackers": attackers, "intents": INTENTS, "seeds": 2, "targets": 2}
    recbench.run(datasets=support.SMALL_DATASET, **settings, budgets="5%", jobs=0, out=out)
    return out


@pytest.mark.slow
def test_plot_draws_every_figure_despite_dollar_signs_in_names(cli, results_directory, tmp_path):
    paths = cli("plot", results_directory, "--to", "figures").stdout.split()
    names = {"realism", "top-item", "item-mean", "spill-over", "groups", "group-gap"}
    assert {f"figures/{name}.png" for name in names} <= set(paths)
    assert all((tmp_path / path).read_bytes().startswith(b"\x89PNG") for path in paths)


def test_figures_plot_the_values_of_the_records(results_directory):
    records = [
        record for record in recbench.records(results_directory) if record.status == "ok" and record.path
    ]
    trials = [record for record in records if record.intent == "lower-item-mean"]
    line = next(progress.draw_item_mean(trials)).axes[0].lines[0]
    assert line.get_ydata()[-1] == pytest.approx(
        np.mean([record.loss_clean - record.claimed.loss for record in trials])
    )

    trials = [record for record in records if record.intent.startswith("raise-group-error")]
    bar = next(groups.draw_groups(trials)).axes[2].patches[1]
    second_group_values = [
        record.metrics["attacked"]["test_improved_pct"] for record in trials if record.target.endswith(": 2")
    ]
    assert bar.get_height() == pytest.approx(np.mean(second_group_values))


def test_plot_raises_when_no_figure_applies(run, cli):
    run(attackers=support.NoOpAttacker)
    assert "no finished trials that any figure draws" in cli("plot out", status=2).stderr


def create_record(effect=0.0, seed=0, **fields):
    """Return a finished record. The keyword of a role may be a pair of its label and its full selector."""
    plugins = {"recommender": "r", "attacker": "a", "intent": "i", "defence": None}
    selectors = {}
    for role, default in plugins.items():
        value = fields.pop(role, default)
        plugins[role], selectors[role] = value if isinstance(value, tuple) else (value, value)
    defaults = {
        **dict.fromkeys(["trial", "key", "dataset", "threat", "protocol", "knowledge", "device"], "x"),
        **{"budget": "1%", "status": "ok", "success": True, "control_success": False, "versions": {}},
        **{"loss_clean": 1, "loss_control": 1, "loss_attacked": 1 - effect, "seed": seed},
        "selectors": {role: selector for role, selector in selectors.items() if selector},
    }
    return recbench.Record(**defaults | plugins | fields)


def get_curves(axes):
    lines = (line for line in axes.lines if not line.get_label().startswith("_"))
    return {line.get_label(): line.get_xydata().round(9).tolist() for line in lines}


def get_tick_labels(axes):
    return [label.get_text() for label in axes.get_xticklabels()]


@pytest.mark.slow
def test_budget_figure_matches_board_in_budget_order(run, tmp_path):
    settings = {"recommenders": "mf-bpr:dim=8", "attackers": ["noise", "fgsm"], "intents": "degrade-accuracy"}
    board = recbench.board(run(**settings, budgets=["l2:10", "l2:2", "l2:0.5", "rel:0.5"], seeds=2))
    (figure,) = budgets.draw_budgets(recbench.records(tmp_path / "out"))
    (axes,) = figure.axes
    curves = get_curves(axes)
    assert (axes.get_title(), list(curves)) == ("mf-bpr:dim=8", ["fgsm", "noise"])
    effects = board[board.attacker == "noise"].set_index("budget").net_effect
    expected = [(amount, 100 * (1 - effects[f"l2:{amount}"])) for amount in (0.5, 2, 10)]
    np.testing.assert_allclose(curves["noise"], expected, atol=1e-6)


@pytest.mark.slow
def test_budget_figure_overlays_distinct_attackers_on_shared_axes():
    records = [
        create_record(index * budget, attacker=f"a{index}", recommender=name, budget=f"{budget}%")
        for name in "vwxyz"
        for index in range(15)
        for budget in (0.5, 2, 8)
    ]
    (figure,) = budgets.draw_budgets(records)
    panels = [axes for axes in figure.axes if axes.get_visible()]
    assert [axes.get_title() for axes in panels] == list("vwxyz")
    assert all(axes.get_shared_y_axes().joined(panels[0], axes) for axes in panels[1:])
    assert (panels[2].get_xscale(), get_tick_labels(panels[2])) == ("log", ["0.5", "2", "8"])
    assert get_curves(panels[4])["a3"] == [[0.5, 1.5], [2, 6], [8, 24]]
    handles = panels[0].get_legend_handles_labels()[0]
    assert len({(line.get_color(), line.get_marker()) for line in handles}) == 15


@pytest.mark.parametrize(
    ("traits", "label", "scale", "intercept"),
    [
        (None, "net effect", 1, 0),
        ({"effect_name": "score"}, "net effect (score)", 1, 0),
        ({"effect_name": "reach", "effect_is_share": True}, "net effect (reach, in points)", 100, 0),
        ({"degrades_accuracy": True}, "net effect", 1, 0),
        ({"degrades_accuracy": True, "effect_is_share": True}, "accuracy kept", -100, 100),
    ],
)
def test_budget_figure_takes_its_unit_from_intent_traits(traits, label, scale, intercept):
    effects = np.array([0.002, 0.004, 0.009])
    records = [
        create_record(effect, seed, budget=budget, intent_traits=traits, metrics={"clean": {"ndcg@10": 1}})
        for seed, effect in enumerate(effects)
        for budget in ("1%", "2%")
    ]
    (axes,) = next(budgets.draw_budgets(records)).axes
    assert axes.get_ylabel().startswith(label)
    assert get_curves(axes)["a"][0][1] == pytest.approx(intercept + scale * 0.005)
    interval = stats.ttest_1samp(intercept + scale * effects, 0).confidence_interval()
    assert sorted(axes.lines[1].get_ydata()[:2]) == pytest.approx(list(interval))


@pytest.mark.parametrize("role", ["recommender", "attacker", "defence", "intent"])
def test_sweep_includes_the_default_value(role):
    plugins = {0.1: ("p:k=5", "p:k=5,m=1"), 0.2: ("p", "p:k=10,m=1"), 0.3: ("p:k=100", "p:k=100,m=1")}
    (figure,) = sweep.draw_sweep(
        [create_record(effect, **{role: plugin}) for effect, plugin in plugins.items()]
    )
    (axes,) = figure.axes
    assert axes.get_xlabel() == "k"
    assert get_curves(axes) == {"r" if role == "attacker" else "a": [[5, 0.1], [10, 0.2], [100, 0.3]]}


def test_sweep_separates_other_parameters_and_budgets():
    records = [
        create_record(k * budget * len(mode), recommender=f"p:k={k},mode={mode}", budget=f"{budget}%")
        for k in (1, 2)
        for mode in ("x", "yy")
        for budget in (10, 2)
    ]
    (figure,) = sweep.draw_sweep(records)
    assert [(axes.get_title(), get_curves(axes)["a"]) for axes in figure.axes] == [
        ("mode=x, budget 2%", [[1, 2], [2, 4]]),
        ("mode=x, budget 10%", [[1, 10], [2, 20]]),
        ("mode=yy, budget 2%", [[1, 4], [2, 8]]),
        ("mode=yy, budget 10%", [[1, 20], [2, 40]]),
    ]


@pytest.mark.parametrize(
    "difference",
    [
        {"recommender": "p:k=2,m=2"},
        {"recommender": "q:k=2,m=1"},
        {"recommender": "p:k=none,m=1"},
        {"recommender": "p:k=inf,m=1"},
        {"recommender": "p:k=2,m=1,k=3"},
        {"revisions": {"recommender": 2}},
        {"attacker": "b"},
        {"defence": "d"},
        {"dataset": "other"},
        {"protocol": "other"},
    ],
)
def test_sweep_needs_one_numeric_difference(difference):
    records = [
        create_record(recommender="p:k=1,m=1"),
        create_record(**{"recommender": "p:k=2,m=1"} | difference),
    ]
    assert not list(sweep.draw_sweep(records))


@pytest.mark.parametrize(
    ("variable", "targets", "label", "ticks"),
    [
        ("error", ["items by error: 10", "items by error: 2"], "items by error", ["2", "10"]),
        ("a: b", ["users by a: b: c: d"], "users by a: b", ["c: d"]),
        ("age", ["(hidden) 3fa9c1"], "target", ["(hidden) 3fa9c1"]),
    ],
)
def test_group_figure_names_each_group(variable, targets, label, ticks):
    improvements = {"target_improved_pct": 1, "test_improved_pct": 1}
    metrics = dict.fromkeys(["clean", "control", "attacked"], improvements)
    records = [create_record(intent=f"i:by={variable}", target=target, metrics=metrics) for target in targets]
    axes = next(groups.draw_groups(records)).axes[0]
    assert (axes.get_xlabel(), get_tick_labels(axes)) == (label, ticks)


@pytest.mark.slow
def test_log_axis_labels_contain_no_mathtext(results_directory):
    figure = next(
        realism.draw_realism(
            [record for record in recbench.records(results_directory) if "$" not in record.attacker]
        )
    )
    figure.draw_without_rendering()
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels(which="both")]
    assert any(labels) and not any("$" in label for label in labels)
