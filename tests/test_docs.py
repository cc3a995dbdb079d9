"""The examples in the docs run as they are written."""

import json
import re
from pathlib import Path

import pytest

from support.virtual_environment import create_venv_shell

ROOT = Path(__file__).parents[1]


def read_page(name):
    return next(ROOT.glob(f"docs/*/{name}")).read_text("utf-8")


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", read_page(page), re.DOTALL)


@pytest.mark.posix
@pytest.mark.slow
def test_plugin_guide_example_runs(cli, tmp_path):
    (tmp_path / "mine.py").write_text(find_code_blocks("writing-plugins.md", "python")[0])
    command = find_code_blocks("writing-plugins.md", "sh")[0].removeprefix("recbench")
    (row,) = json.loads(cli(command, "--format", "json", "--jobs", 2).stdout)
    assert (row["recommender"], row["attacker"], row["trials"]) == ("most-rated:power=0.5", "target-only", 30)
    assert row["effect_low"] > 0


@pytest.mark.slow
def test_plugin_guide_defence_runs(run):
    (code,) = (block for block in find_code_blocks("writing-plugins.md", "python") if "DampedHinge" in block)
    exec(code, namespace := {})
    trials = run(recommenders=["mf-bpr", "ease"], defences=namespace["DampedHinge"]).set_index("recommender")
    assert trials.status.to_dict() == {"mf-bpr": "ok", "ease": "skipped"}
    assert trials.loss_attacked["mf-bpr"] != trials.loss_control["mf-bpr"]


def test_wrapper_example_runs(cli, tmp_path):
    (source,) = (block for block in find_code_blocks("writing-plugins.md", "python") if "Debiased" in block)
    (command,) = (block for block in find_code_blocks("writing-plugins.md", "sh") if "debiased" in block)
    (tmp_path / "debiased.py").write_text(source)
    options = "-r", "ials:dim=32,reg=0.01", "--format", "json"
    rows = json.loads(cli(command.removeprefix("recbench"), *options).stdout)
    ndcg = {row["recommender"]: row["ndcg@10"] for row in rows}
    assert 0 < ndcg["debiased:base=(ials:dim=32,reg=0.01),weight=0.02"] != ndcg["ials:dim=32,reg=0.01"]


def run_tutorial(page, directory):
    """Saves each block that names a file, runs each other shell block, and returns what those print."""
    shell, outputs = create_venv_shell(directory), []
    for language, file, text in re.findall(r"```(\w+) ?(\S*)\n(.*?)```", read_page(page), re.DOTALL):
        if file:
            (directory / file).write_text(text, "utf-8")
        else:
            assert language == "sh"
            outputs.append(shell(text))
    return outputs


@pytest.mark.posix
@pytest.mark.slow
def test_attack_tutorial_runs(tmp_path):
    _, checked, summary, compared = run_tutorial("your-attack.md", tmp_path)
    assert checked.count(" ok") == 7
    assert re.search(r"^80 trials.*^rank +recommender.*^\d +ease .*^Answer: ", summary, re.M | re.DOTALL)
    assert re.search(r"^co-rated +\(all\) +10 .*\+", compared, re.M)
    assert (tmp_path / "study" / "figures" / "budgets.png").exists()
    assert r"\textbf" in (tmp_path / "table.tex").read_text()


@pytest.mark.posix
@pytest.mark.slow
def test_defence_tutorial_runs(tmp_path):
    checked, summary, compared = run_tutorial("your-defence.md", tmp_path)
    assert checked.count(" ok") == 7
    assert re.search(r"^72 trials.*^Answer: ", summary, re.M | re.DOTALL)
    table = (tmp_path / "table.tex").read_text()
    assert table.count(r"\caption") == 1
    for backbone in ("ials", "mf-bpr", "lightgcn"):
        assert re.search(rf"{backbone}.*discount|discount.*{backbone}", compared)
        assert backbone in table
    assert len(re.findall(r"^(\\textbf\{)?(discount|none)\b.*(adaptive|organic)", table, re.M)) == 6


@pytest.mark.posix
@pytest.mark.slow
def test_model_tutorial_runs(tmp_path):
    data, accuracy, summary, program = run_tutorial("your-model.md", tmp_path)
    assert re.search(r"scale +1 to 5", data)
    baseline_accuracy, library_accuracy = (
        float(re.search(rf"{name}.* ranking +(\S+)", accuracy)[1]) for name in ("popularity", "implicit")
    )
    assert library_accuracy > baseline_accuracy
    assert re.search(r"^1 +clone .*^[23] +placebo", summary, re.M | re.DOTALL)
    assert re.search(r"^6 trials.*command:program=popular.sh.*^1 +bandwagon", program, re.M | re.DOTALL)


@pytest.mark.posix
@pytest.mark.slow
def test_log_tutorial_runs(tmp_path):
    data, scan, clean_scan, audit, _, passed, failed = run_tutorial("your-log.md", tmp_path)
    assert float(re.search(r"rating_max +(\S+)", data)[1]) > 5  # weighted events add up
    assert "Group 1, of 15 accounts, promotes item 250" in scan
    assert clean_scan.startswith("No group stands out.")
    assert re.search(r"Cheapest attack found: \d+ fake account", audit)
    assert "Hardening to ship: robust-fit" in audit
    assert "--defence robust-fit" in (tmp_path / "audit.html").read_text("utf-8")
    assert passed.startswith("### Robustness gate: pass")
    assert failed.startswith("### Robustness gate: fail")
    assert failed.endswith("The release is blocked: exit status 1.\n")


@pytest.mark.slow
def test_papers_guide_runs(cli, tmp_path):
    commands = find_code_blocks("papers.md", "sh")[0].replace("\\\n", "").splitlines()
    run, *readers = (command.removeprefix("recbench").partition(">")[0] for command in commands)
    cli(run, "--jobs", 0)
    table, defended_table, paths = (cli(command).stdout for command in readers)
    assert all(text.count("& pca-select &") == 2 for text in (table, defended_table))
    assert {"budgets.pdf", "sweep.pdf"} <= {Path(path).name for path in paths.split()}


@pytest.mark.posix
@pytest.mark.slow
def test_publishing_guide_adds_a_row(cli, tmp_path):
    (tmp_path / "mine.py").write_text(find_code_blocks("writing-plugins.md", "python")[0])
    outputs = [
        cli(line.removeprefix("recbench"))
        for line in "".join(find_code_blocks("publishing.md", "sh")).splitlines()
    ]
    assert "18 trials to run" in outputs[3].stderr
    assert "54 are as they were published" in outputs[-1].stdout
    assert "target-only" in next(tmp_path.glob("site/boards/*/README.md")).read_text()


@pytest.mark.slow
def test_python_example_prints_a_board(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(find_code_blocks("api.md", "python")[0], {})
    assert "popularity" in capsys.readouterr().out


@pytest.mark.slow
def test_example_suite_plans_its_trials(cli, tmp_path):
    (tmp_path / "suite.toml").write_text(find_code_blocks("running.md", "toml")[0])
    assert "240 trials to run" in cli("run suite.toml -d synthetic --dry-run").stderr


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")], ids=lambda page: page.name)
def test_links_and_anchors_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or re.search(
            rf"^#+ {anchor.replace('-', '.')}$", target.read_text("utf-8"), re.I | re.M
        )
