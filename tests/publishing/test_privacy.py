"""A published directory contains no private data unless `include` names its category."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import recbench
import support
from recbench.publishing.redaction import _COPIED_FIELDS
from recbench.storage.profiles import decode_profiles

SECRET = "hunter2"


def read_site(directory):
    return "\n".join(path.read_text("utf-8") for path in Path(directory).rglob("*") if path.is_file())


def publish_and_read(tmp_path, source="out", to="site", **options):
    return read_site(recbench.publish(tmp_path / source, tmp_path / to, **options).parent)


def downgrade_to_format_1(directory):
    for path in directory.glob("trials/*.json"):
        record = json.loads(path.read_text())
        for metadata in record["about"].values():
            del metadata["private_settings"]
        path.write_text(json.dumps(record | {"format": 1, "user_id_salt": None, "code_hash": None}))


@pytest.fixture
def private_ratings(tmp_path):
    rows = support.list_rows(recbench.load_split(support.SMALL_DATASET).train)
    return support.write_ratings(
        tmp_path / "shop.csv", [(f"customer-{user}", f"sku-{item}", rating) for user, item, rating in rows]
    )


class RemoteRecommender(support.NoisyRecommender):
    name = "remote"
    url: str = ""
    options: list[str] = ()
    token: str = "default-token"


def test_redaction_accounts_for_every_record_field():
    redacted_fields = {
        "format", "dataset", "recommender", "attacker", "intent", "defence", "knowledge", "selectors",
        "about", "curves", "target", "request", "reason", "warnings", "user_id_salt", "intent_traits",
    }  # fmt: skip
    assert set(recbench.Record.model_fields) - {*_COPIED_FIELDS, *redacted_fields} == {
        "code_hash",
        "traceback",
    }


@pytest.mark.posix
@pytest.mark.parametrize("is_format_1", [False, True])
@pytest.mark.parametrize(
    "setting",
    [f"args=--dsn postgres://ann:{SECRET}@db/shop", f"runner=env PASSWORD={SECRET} sh", "args=80915"],
)
@pytest.mark.slow
def test_publish_hides_program_arguments_and_output_by_default(run, tmp_path, setting, is_format_1):
    (tmp_path / "model.sh").write_text("echo cannot read customer table; exit 3")
    runner = ",runner=sh" * setting.startswith("args")
    run(recommenders=f"command:program={tmp_path / 'model.sh'}{runner},{setting}")
    if is_format_1:
        downgrade_to_format_1(tmp_path / "out")
    value = setting.partition("=")[2]
    default_site = publish_and_read(tmp_path)
    assert "program=model.sh" in default_site
    assert not re.search(rf"{SECRET}|=80915|customer table|{tmp_path.name}", default_site)
    with_arguments = publish_and_read(tmp_path, include="arguments")
    assert value in with_arguments and "customer table" not in with_arguments
    with_failures = publish_and_read(tmp_path, include="failure-text")
    assert "customer table" in with_failures and f"={value}" not in with_failures


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"url": f"x,noise=1,password={SECRET}"}, {"options": ["-p", SECRET]}])
def test_publish_hides_text_parameters_including_defaults(run, tmp_path, settings):
    run(
        recommenders=RemoteRecommender(noise=2, **settings),
        attackers=[support.TargetOnlyAttacker, "fgsm"],
        budgets=["8", "rel:1"],
    )
    site = publish_and_read(tmp_path)
    assert "noise=2" in site and not re.search(f"{SECRET}|password|default-token", site)
    assert "failed" not in set(recbench.verify(tmp_path / "site", sample=0).status)


@pytest.mark.posix
@pytest.mark.slow
def test_publish_hides_dataset_and_surrogate_arguments(run, tmp_path):
    class DatabaseDataset(recbench.Dataset):
        name = "database"
        url: str

        def load(self):
            return recbench.Loaded(recbench.load_split(support.SMALL_DATASET).train)

    (tmp_path / "model.sh").write_text('echo 0,0,1 > "$2/scores.csv"')
    substitute = f"command:program={tmp_path / 'model.sh'},runner=sh,args={SECRET}"
    attacker = support.create_attacker(support.push_targets, substitute=lambda self: substitute)
    assert run(datasets=DatabaseDataset(url=f"db://{SECRET}"), attackers=attacker).status.item() == "ok"
    assert SECRET not in publish_and_read(tmp_path)


@pytest.mark.slow
def test_redacted_variants_stay_distinct_and_cannot_be_run(run, tmp_path):
    run(recommenders=[RemoteRecommender(url="a"), RemoteRecommender(url="b")])
    publish_and_read(tmp_path)
    assert recbench.board(tmp_path / "site").recommender.nunique() == 2
    with pytest.raises(recbench.InputError, match="the value of url was not published"):
        run(recommenders=RemoteRecommender(url="(hidden)"))


@pytest.mark.slow
def test_publish_hides_skip_reasons_of_external_plugins_by_default(run, tmp_path):
    skipping_attacker = support.create_attacker(
        support.push_targets, skip_reason=lambda *_: f"cannot reach db://{SECRET}"
    )
    run(recommenders="popularity", attackers=[skipping_attacker, "fgsm"], budgets=["8", "rel:1"])
    site = publish_and_read(tmp_path)
    assert "no embeddings to perturb" in site and SECRET not in site
    assert SECRET in publish_and_read(tmp_path, include="failure-text")


@pytest.mark.slow
def test_publish_hides_warnings_by_default(run, tmp_path):
    class WarningAttacker(support.TargetOnlyAttacker):
        def craft(self, task, context):
            context.warn(f"logged in with {SECRET}")
            return super().craft(task, context)

    run(attackers=WarningAttacker)
    assert SECRET not in publish_and_read(tmp_path)
    assert SECRET in publish_and_read(tmp_path, include="failure-text")


@pytest.mark.parametrize(
    "path",
    [
        "/home/ann/x.pt",
        "~/ann/x.pt",
        r"C:\\Users\\ann\\x.pt",
        "file:///home/ann/x.pt",
        "../../ann/x.pt",
        "/home/o'ann/x.pt",
        "/srv/acme, inc/ann/x.pt",
        "/srv/a,b=c/ann's/x.pt",
    ],
)
def test_publish_removes_directories_from_disclosed_paths(run, tmp_path, path):
    def craft(task):
        raise RuntimeError(f"cannot open {path}")

    run(recommenders=RemoteRecommender(url=path), attackers=support.create_attacker(craft))
    site = publish_and_read(tmp_path, include=["arguments", "failure-text"])
    assert "url=x.pt" in site and "cannot open x.pt" in site
    assert not re.search(r"\b(ann|acme)\b", site)


@pytest.mark.slow
@pytest.mark.parametrize("is_format_1", [False, True])
@pytest.mark.parametrize("targets", [{"targets": 2}, {"target_ids": "customer-u3,customer-u4"}])
def test_publish_hides_user_ids_of_private_data_by_default(
    run, tmp_path, private_ratings, targets, is_format_1
):
    settings = {"recommenders": "als", "attackers": ["clone", "placebo"], "intents": "remove-top-item"}
    run(datasets=private_ratings, **settings, seeds=2, **targets)
    salt = recbench.records(tmp_path / "out")[0].user_id_salt
    if is_format_1:
        downgrade_to_format_1(tmp_path / "out")
    assert not re.search(f"customer-|sku-|{salt}", publish_and_read(tmp_path))
    local, published = (recbench.board(tmp_path / name, against="placebo") for name in ("out", "site"))
    assert published.trials.item() == 4
    assert published.effect_difference.item() == pytest.approx(local.effect_difference.item())
    assert "customer-" in publish_and_read(tmp_path, include="user-ids")


@pytest.mark.slow
def test_publish_keeps_user_ids_of_public_data(run, tmp_path):
    assert run(intents="remove-top-item").target.item() in publish_and_read(tmp_path)


@pytest.mark.slow
def test_hidden_targets_are_verified_and_pair_with_disclosed_ones(
    run, tmp_path, private_ratings, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    settings = {"datasets": private_ratings, "recommenders": "als", "intents": "remove-top-item", "seeds": 2}
    run(**settings, attackers="clone", out=tmp_path / "first")
    run(**settings, attackers="placebo", out=tmp_path / "second")
    publish_and_read(tmp_path, "first", include="user-ids")
    recbench.publish(["site", "second"], "site")
    assert recbench.board("site", against="placebo").trials.item() == 2
    assert recbench.verify("site", jobs=0).attrs["trial_counts"]["verified"] == 4


@pytest.mark.slow
def test_disclosure_persists_only_when_publishing_in_place(run, tmp_path, private_ratings):
    run(datasets=private_ratings, recommenders=RemoteRecommender(url=SECRET), intents="remove-top-item")
    publish_and_read(tmp_path, include=["arguments", "user-ids"])
    in_place, other_site = publish_and_read(tmp_path, "site"), publish_and_read(tmp_path, "site", "other")
    assert SECRET in in_place and "customer-" in in_place
    assert SECRET not in other_site and "customer-" not in other_site


@pytest.mark.slow
def test_audit_page_hides_arguments(tmp_path):
    settings = {"attackers": "bandwagon", "intents": "enter-top-10", "defences": [], "seeds": 1, "targets": 1}
    for _ in range(2):  # the second audit replaces the page of the first
        recbench.audit(
            support.SMALL_DATASET,
            RemoteRecommender(url=f"<{SECRET}>"),
            to=tmp_path / "a.html",
            out=tmp_path,
            jobs=0,
            **settings,
        )
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "remote:url=(hidden)" in page and SECRET not in page


class LearnedAttacker(recbench.Attacker):
    name = "learner"
    copies_real_user: bool = False

    def allows_publishing_profiles(self):
        return True

    def craft(self, task, context):
        if self.copies_real_user:
            return task.train.matrix[[int(np.argmax(task.train.user_counts))]]
        return support.push_targets(task)


@pytest.mark.slow
def test_publish_includes_only_profiles_without_real_user_data(run, tmp_path, private_ratings):
    attackers = [
        LearnedAttacker,
        LearnedAttacker(copies_real_user=True),
        support.TargetOnlyAttacker,
        "clone",
        "placebo",
        "aush:steps=1",
    ]
    run(datasets=private_ratings, attackers=attackers, intents=["promote-item", "remove-top-item"])
    assert "sku-" not in str([record.profiles for record in recbench.records(tmp_path / "out")])
    publish_and_read(tmp_path)
    (record,) = (record for record in recbench.records(tmp_path / "site") if record.profiles)
    assert (record.attacker, record.intent) == ("learner", "promote-item")
    item_ids = recbench.load_split(private_ratings).train.item_ids
    published_items = [item_ids[index] for index in decode_profiles(record.profiles, len(item_ids)).indices]
    assert published_items == list(recbench.export_profiles(tmp_path / "out", record.trial).item)


def test_adaptive_attacker_does_not_publish_cloned_profiles(run, tmp_path, monkeypatch):
    from recbench_builtin.attackers.adaptive import attacker

    def yield_useless_candidate(task, context):
        yield support.NoOpAttacker().craft(task, context)

    monkeypatch.setattr(attacker, "generate_explicit_candidates", yield_useless_candidate)
    monkeypatch.setattr("recbench.protocol.poisoning.resembles_real_profile", lambda *_: False)
    assert run(recommenders="als", attackers="adaptive", queries=2).fake_users.item() == 8
    assert recbench.records(tmp_path / "out")[0].profiles is None
