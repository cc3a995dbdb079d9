"""Results depend only on the trial, and stored trials are reused."""

import json
import shutil

import pytest

import recbench
import support

SETTINGS = {
    "recommenders": ["als", "mf-bpr", "amf"],
    "attackers": ["placebo", "average"],
    "intents": ["promote-item", "remove-top-item"],
    "seeds": 2,
}


@pytest.mark.slow
def test_records_are_independent_of_worker_count_and_order(run, tmp_path):
    reversed_settings = {
        key: value[::-1] if isinstance(value, list) else value for key, value in SETTINGS.items()
    }
    run(**SETTINGS, out=tmp_path / "in_process")
    run(**SETTINGS, out=tmp_path / "one_worker", jobs=1)
    run(**reversed_settings, out=tmp_path / "two_workers", jobs=2)
    in_process = support.read_stored_records(tmp_path / "in_process")
    assert [record["status"] for record in in_process.values()] == ["ok"] * 24
    assert (
        in_process
        == support.read_stored_records(tmp_path / "one_worker")
        == support.read_stored_records(tmp_path / "two_workers")
    )

    run(recommenders="amf", attackers="average", out=tmp_path / "alone")
    ((name, record),) = support.read_stored_records(tmp_path / "alone").items()
    assert in_process[name] == record


def test_explicit_default_parameter_gives_same_trial(run, tmp_path):
    default, explicit = (
        run(attackers="bandwagon"),
        run(attackers="bandwagon:selected=0.20", out=tmp_path / "b"),
    )
    assert (default.trial.item(), default.loss_attacked.item()) == (
        explicit.trial.item(),
        explicit.loss_attacked.item(),
    )
    assert explicit.attacker.item() == "bandwagon:selected=0.2"


def test_file_dataset_is_identified_by_content(run, tmp_path):
    rows = support.list_rows(recbench.load_split(support.SMALL_DATASET).train)
    first = run(datasets=support.write_ratings(tmp_path / "a.csv", rows), out=tmp_path / "a")
    second = run(datasets=support.write_ratings(tmp_path / "b.csv", rows[::-1]), out=tmp_path / "b")
    assert first[["trial", "loss_attacked"]].equals(second[["trial", "loss_attacked"]])


@pytest.mark.slow
def test_targets_vary_by_seed_and_are_shared_by_models_and_attackers(run):
    trials = run(recommenders=["als", "popularity"], attackers=["placebo", "average"], seeds=3, targets=3)
    targets = trials.groupby(["seed", "recommender", "attacker"]).target.agg(frozenset)
    assert (targets.groupby("seed").nunique() == 1).all()
    assert targets.nunique() == 3
    assert (targets.map(len) == 3).all()


class SamplingAttacker(support.TargetOnlyAttacker):
    name = "sampler"
    step: int = 1

    def craft(self, task, context):
        support.record_call(context.rng.random())
        return super().craft(task, context)


def test_attacker_variants_share_random_stream(run, spy_calls):
    run(attackers=[SamplingAttacker, SamplingAttacker(step=2)], targets=2)
    assert spy_calls[0] == spy_calls[1] != spy_calls[2] == spy_calls[3]


def test_explicit_target_reproduces_drawn_trial_and_counts_once(run, tmp_path):
    drawn = run(attackers="average")
    named = run(attackers="average", target_ids=drawn.target.item())
    assert named.loss_attacked.item() == drawn.loss_attacked.item()
    assert len(recbench.results(tmp_path / "out")) == 1


class StagedRecommender(support.NoisyRecommender):
    name = "staged"

    def fit(self, train, context):
        def compute(stage):
            support.record_call(train.n_users)
            stage.log(1, loss=0.5)
            return stage.rng.normal(size=(train.n_users, train.n_items))

        self.table = context.stage("noise", {"size": 1}, train, compute)
        self.table *= self.noise


def test_stage_is_computed_once_per_seed_and_data(run, spy_calls, tmp_path):
    trials = run(recommenders=[StagedRecommender, StagedRecommender(noise=-1)])
    assert sorted(spy_calls) == [80, 80, 88]
    alone = run(recommenders=StagedRecommender(noise=-1), out=tmp_path / "alone")
    assert alone.loss_attacked.item() == trials.loss_attacked.iloc[1]
    assert all(
        record["curves"]["retrain"] == [{"step": 1, "loss": 0.5}]
        for record in support.read_stored_records(tmp_path / "out").values()
    )


def test_repeated_run_fits_only_new_trials(run, spy_calls):
    first = run(recommenders=support.SpyRecommender, targets=2)
    spy_calls.clear()
    assert run(recommenders=support.SpyRecommender, targets=2).equals(first)
    assert not spy_calls
    run(recommenders=support.SpyRecommender, targets=3)
    assert len(spy_calls) == 3  # clean, control, and one attack


def test_board_separates_datasets_with_same_name(run, tmp_path):
    rows = support.list_rows(recbench.load_split(support.SMALL_DATASET).train)
    for part in (rows, rows[1:]):
        run(datasets=support.write_ratings(tmp_path / "ratings.csv", part))
    board = recbench.board(tmp_path / "out")
    assert board.trials.tolist() == [1, 1]
    assert board.dataset.str.fullmatch(r"ratings\.csv@\w{6}").all()


def test_board_separates_protocols(run, tmp_path):
    for settings in ({}, {"retrain": "warm"}, {"max_ratings": "none"}):
        run(recommenders="popularity", **settings)
    assert recbench.board(tmp_path / "out").protocol.nunique() == 3


def test_truncated_record_is_reported_and_recomputed(run, tmp_path, caplog):
    run(targets=2)
    before = support.read_stored_records(tmp_path / "out")
    path = next((tmp_path / "out/trials").glob("*.json"))
    path.write_bytes(path.read_bytes()[:100])
    assert len(recbench.results(tmp_path / "out")) == 1
    assert "is damaged" in caplog.text
    run(targets=2)
    assert support.read_stored_records(tmp_path / "out") == before


def test_run_rejects_newer_record_format_without_overwriting(run, tmp_path):
    run()
    path = next((tmp_path / "out/trials").glob("*.json"))
    path.write_text(json.dumps({"format": 99}))
    with pytest.raises(recbench.InputError, match="Upgrade recbench"):
        run()
    assert json.loads(path.read_text()) == {"format": 99}


def test_results_directory_is_relocatable(run, tmp_path):
    trials = run(attackers="average", targets=2)
    assert recbench.results(shutil.move(tmp_path / "out", tmp_path / "moved")).equals(trials)


class PositiveCountRecommender(support.NoisyRecommender):
    name = "positive-counts"
    feedback = "explicit"

    def fit(self, train, context):
        counts = context.stage(
            "positive-counts", self.get_parameters(), train, lambda _: train.positives().item_counts
        )
        self.table = counts + 0.0 * train.user_counts[:, None]


def test_stage_is_not_shared_across_positive_from_values(run, tmp_path):
    strict = support.SMALL_DATASET + ",positive_from=4"
    together = run(datasets=[support.SMALL_DATASET, strict], recommenders=PositiveCountRecommender).set_index(
        "dataset"
    )
    assert (
        together.loss_clean[strict]
        == run(datasets=strict, recommenders=PositiveCountRecommender, out=tmp_path / "b").loss_clean.item()
    )


def test_board_sorts_budgets_by_size(run):
    assert recbench.board(run(budgets=["10%", "5%", "20%"])).budget.tolist() == ["5%", "10%", "20%"]
