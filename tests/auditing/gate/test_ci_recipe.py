"""The workflow in the gate's guide runs as it is written."""

import re
import tomllib
from pathlib import Path

import pytest
import tomli_w
import yaml

import recbench
import support
from support.virtual_environment import create_venv_shell

GUIDE = Path(__file__).parents[3] / "docs" / "guides" / "gate.md"
MODEL_SOURCE = """
import numpy as np
import recbench

class MyModel(recbench.Recommender):
    name = "my-model"

    def fit(self, train, context):
        self.item_scores = {expression}

    def scores(self, users):
        return np.tile(self.item_scores, (len(users), 1))

@recbench.hookimpl
def recbench_register(registry):
    registry.add(MyModel)
"""
# The baseline ignores the data, and so any attack.
SCORE_EXPRESSIONS = {
    "baseline": "np.arange(train.n_items, dtype=float)",
    "candidate": "1.0 * train.item_counts",
}


def read_code_block(language):
    return re.search(rf"```{language}\n(.*?)```", GUIDE.read_text("utf-8"), re.DOTALL)[1]


@pytest.mark.posix
@pytest.mark.slow
def test_workflow_step_fails_on_a_regression_and_writes_the_summary(tmp_path):
    suite = tomllib.loads(read_code_block("toml"))
    suite |= {"attackers": ["bandwagon"], "intents": ["promote-item:k=5"], "budgets": ["50%"], "targets": 1}
    for side, expression in SCORE_EXPRESSIONS.items():
        (tmp_path / side).mkdir()
        (tmp_path / side / "model.py").write_text(MODEL_SOURCE.format(expression=expression))
        (tmp_path / side / "robustness.toml").write_text(tomli_w.dumps(suite))
    rows = support.list_rows(recbench.load_split(support.SMALL_DATASET).train)
    support.write_ratings(tmp_path / "candidate" / "ratings.csv", rows)
    step = yaml.safe_load(read_code_block("yaml"))["jobs"]["gate"]["steps"][-1]
    (tmp_path / "step.sh").write_text(step["run"])
    # The commands that GitHub Actions documents for `shell: bash` and for no `shell`.
    command = {"bash": "bash --noprofile --norc -eo pipefail", None: "bash -e"}[step.get("shell")]
    output = create_venv_shell(tmp_path)(
        f"GITHUB_STEP_SUMMARY=summary.md {command} step.sh || echo status $?"
    )
    summary = (tmp_path / "summary.md").read_text("utf-8")
    assert summary.startswith("### Robustness gate: fail\n")
    assert output.endswith(f"{summary}status 1\n")
