"""The job array in the guide to long runs works as it is written."""

import re
import shlex
import sys
from pathlib import Path

import pytest
import tomli_w

import recbench
import support
from support import mock_sbatch
from support.virtual_environment import create_venv_shell

GUIDE = Path(__file__).parents[2] / "docs" / "guides" / "long-runs.md"
SEED_COUNT = 4


@pytest.mark.posix
@pytest.mark.slow
def test_job_array_runs_every_trial_once_before_the_board(tmp_path):
    suite = {
        "datasets": [support.SMALL_DATASET],
        "recommenders": ["popularity"],
        "attackers": ["bandwagon"],
        "intents": ["promote-item:k=5"],
        "budgets": ["5%"],
        "seeds": SEED_COUNT,
        "targets": 1,
    }
    (tmp_path / "study.toml").write_text(tomli_w.dumps(suite))
    (example,) = re.findall(r"```sh\n(sbatch .*?)```", GUIDE.read_text("utf-8"), re.DOTALL)
    sbatch = shlex.join([sys.executable, "-I", mock_sbatch.__file__])

    output = create_venv_shell(tmp_path)(f'sbatch() {{ {sbatch} "$@"; }}\n{example}')

    trials = recbench.results(tmp_path / "results")
    assert sorted(trials.seed[trials.status == "ok"]) == list(range(SEED_COUNT))
    logs = [path.read_text("utf-8") for path in tmp_path.glob("slurm-*.out")]
    assert [re.search(r"^(\d+) trials?\b", log, re.MULTILINE)[1] for log in logs] == ["1"] * SEED_COUNT
    assert "bandwagon" in output
