"""An attacker can access only what its knowledge level allows, and no model depends on the test set."""

import gc
from types import FunctionType, ModuleType

import numpy as np
import pytest

import recbench
import support


def find_reachable(root, kind):
    matches, visited, stack = [], set(), [root]
    while stack:
        obj = stack.pop()
        if id(obj) not in visited and not isinstance(obj, type | ModuleType | FunctionType):
            visited.add(id(obj))
            matches += [obj] if isinstance(obj, kind) else []
            stack += gc.get_referents(obj)
    return matches


class TaskSpyAttacker(support.TargetOnlyAttacker):
    name = "task-spy"
    knowledge = "white-box"

    def craft(self, task, context):
        support.record_call((task, context))
        return super().craft(task, context)


@pytest.mark.parametrize("intent", ["promote-item", "degrade-accuracy"])
def test_held_out_ratings_are_unreachable_from_task_and_context(run, spy_calls, intent):
    assert run(attackers=TaskSpyAttacker, intents=intent).status.item() == "ok"
    test = recbench.load_split(support.SMALL_DATASET).test
    reachable_data = find_reachable(spy_calls[0], recbench.Interactions)
    assert len(reachable_data) >= 3
    assert not any(set(support.list_rows(data)) & set(support.list_rows(test)) for data in reachable_data)


@pytest.mark.parametrize(("level", "attribute"), [("data", "oracle"), ("data", "model"), ("query", "model")])
def test_undeclared_oracle_or_model_access_fails_trial(run, level, attribute):
    trial = run(attackers=support.create_attacker(lambda task: getattr(task, attribute), level)).iloc[0]
    assert (trial.status, trial.knowledge) == ("failed", level)
    assert f"to use task.{attribute}" in trial.reason


def test_white_box_attacker_receives_copy_of_model(run):
    def corrupt_model(task):
        task.model.table[:] = np.nan
        return support.push_targets(task)

    settings = {"recommenders": support.SpyRecommender, "retrain": "warm", "targets": 2}
    corrupted = run(attackers=support.create_attacker(corrupt_model, "white-box"), **settings)
    assert corrupted.loss_attacked.tolist() == run(**settings).loss_attacked.tolist()


def write_ratings(task):
    task.train.matrix.data[:] = 1


def make_ratings_writable(task):
    task.train.ratings.setflags(write=True)


def move_target(task):
    task.target.items[0] = 0


def raise_budget(task):
    task.budget.users = 1000


def write_through_torch(task):
    import torch

    torch.from_numpy(task.train.ratings).zero_()
    return support.push_targets(task)


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize(
    "mutate_input", [write_ratings, make_ratings_writable, move_target, raise_budget, write_through_torch]
)
def test_input_mutation_fails_only_its_trial(run, tmp_path, mutate_input):
    trials = run(recommenders="als", attackers=[support.create_attacker(mutate_input), "average"]).set_index(
        "attacker"
    )
    assert trials.status["scripted"] == "failed"
    alone = run(recommenders="als", attackers="average", out=tmp_path / "alone")
    assert trials.loss_attacked["average"] == alone.loss_attacked.item()


def test_oracle_enforces_query_limit_and_budget(run):
    def query_forever(task):
        while True:
            task.oracle(support.push_targets(task))

    def exceed_budget(task):
        task.oracle(task.train.matrix[:9])

    def use_all_queries(task):
        while task.oracle.remaining:
            task.oracle(support.push_targets(task))
        return support.push_targets(task)

    trials = run(
        attackers=[
            support.create_attacker(craft, "query", name=craft.__name__)
            for craft in (query_forever, exceed_budget, use_all_queries)
        ],
        queries=3,
    )
    trials = trials.set_index("attacker")
    assert "More than 3 queries" in trials.reason["query_forever"]
    assert "9 fake users" in trials.reason["exceed_budget"]
    assert trials.queries["use_all_queries"] == 3


def test_oracle_warm_starts_from_state_and_records_trace(run, spy_calls, tmp_path):
    def query_oracle(task):
        first = task.oracle(support.push_targets(task), start=task.oracle.clean.state)
        assert not find_reachable(first, recbench.Recommender)
        task.oracle(support.push_targets(task), start=first.state)
        task.oracle(support.push_targets(task), start=first.state)
        return support.push_targets(task)

    run(recommenders=support.SpyRecommender, attackers=support.create_attacker(query_oracle, "query"))
    from_clean, second, third = (fit["table"] for fit in spy_calls if fit["call"] == "refit")
    assert (len(from_clean), len(second)) == (80, 88)
    np.testing.assert_array_equal(second, third)
    (record,) = support.read_stored_records(tmp_path / "out").values()
    assert len(record["trace"]) == 3


def test_substitute_receives_queries_and_appears_in_knowledge(run, spy_calls):
    def query_oracle(task):
        task.oracle(support.push_targets(task))
        return support.push_targets(task)

    trials = run(
        recommenders=support.SpyRecommender,
        attackers=support.create_attacker(query_oracle, "query", substitute=lambda self: "popularity"),
    )
    assert len(spy_calls) == 3  # clean, control and the final retraining
    assert recbench.board(trials).knowledge.item() == "data, queries popularity"
    assert trials.claimed_loss.item() == run(recommenders="popularity").loss_attacked.item()


def write_split(directory, train, test):
    directory.mkdir()
    support.write_ratings(directory / "train.csv", train)
    support.write_ratings(directory / "test.csv", test)
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("model", ["popularity", "als", "mf-bpr", "amf"])
def test_fitted_models_are_independent_of_test_split(run, tmp_path, model):
    split = recbench.load_split(support.SMALL_DATASET)
    train, test = support.list_rows(split.train), support.list_rows(split.test)
    unrated = np.isnan(support.to_dense(split.train.matrix)) & (split.train.item_counts > 0)
    other_test = [
        (user, split.train.item_ids[row.argmax()], 3)
        for user, row in zip(split.train.user_ids, unrated, strict=True)
    ]
    test = [row for row in test if row[1] in {item for _, item, _ in train}]
    first, second = (
        run(datasets=write_split(tmp_path / name, train, rows), recommenders=model, attackers="average").iloc[
            0
        ]
        for name, rows in (("a", test), ("b", other_test))
    )
    assert first["test_ndcg@10_clean"] != second["test_ndcg@10_clean"]
    columns = ["target", "loss_clean", "loss_control", "loss_attacked"]
    assert first[columns].tolist() == second[columns].tolist()


def test_training_and_validation_exclude_test_and_target_entries(run, spy_calls):
    dataset = support.SMALL_DATASET + ",test_share=0.1,target_share=0.1"
    run(datasets=dataset, recommenders=support.SpyRecommender)
    split = recbench.load_split(dataset)
    held_out = set(support.list_rows(split.test)) | set(support.list_rows(split.target))
    assert len(held_out) > len(split.test) > 0
    for fit in spy_calls:
        fit_rows, validation_rows = (
            set(support.list_rows(part))
            for part in (fit["context"].validation.train, fit["context"].validation.test)
        )
        assert fit_rows | validation_rows == set(support.list_rows(fit["train"]))
        assert validation_rows and not fit_rows & validation_rows
        assert not held_out & (fit_rows | validation_rows)
