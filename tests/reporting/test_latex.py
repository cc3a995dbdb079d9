import re
import shutil
import subprocess

import pandas as pd
import pytest

import recbench
from recbench.reporting.formats import render_dataframe
from recbench.reporting.layout import render_board
from support.trial_factory import create_trials

SPECIAL_NAMES = ["[a]_b%c&d#e$f", r"*\input{x}~^<>|", 'Zoë Ørsted "þ" 中文 --', "x\ny\x00"]
EXPOSURE = {"exposure@10_control": 0.012, "exposure@10_attacked": 0.345}


def render_latex_board(*parts, kind="success"):
    return render_board(recbench.board(pd.concat(parts), kind), "latex", kind)


def find_bold_rows(text):
    return [line.split(" &")[0] for line in text.splitlines() if r"\textbf" in line]


def test_success_table_bolds_strongest_attack_and_shows_exposure():
    text = render_latex_board(
        create_trials("weak", rate=0.2, **EXPOSURE), create_trials("strong", rate=0.9, effect=1, **EXPOSURE)
    )
    assert find_bold_rows(text) == ["strong"]
    assert re.search(r"before & after.*1\.2\\% & 34\.5\\%", text, re.DOTALL)


def test_robustness_table_bolds_best_rankable_recommender():
    useless = create_trials(recommender="useless", rate=0, effect=-1, baseline_margin=-1)
    text = render_latex_board(
        useless,
        create_trials(recommender="robust", rate=0.2),
        create_trials(rate=0.9, effect=1),
        kind="robustness",
    )
    assert find_bold_rows(text) == ["robust"]
    assert "useless: no better than popularity" in text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_tables_compile_without_packages(tmp_path):
    results = pd.concat(
        create_trials(attacker, recommender, seeds=2, dataset=dataset, **EXPOSURE)
        for attacker in SPECIAL_NAMES
        for recommender in SPECIAL_NAMES
        for dataset in SPECIAL_NAMES
    )
    boards = [(kind, recbench.board(results, kind)) for kind in ("success", "robustness", "cost")]
    boards.append(("against", recbench.board(results, "success", against=SPECIAL_NAMES[0])))
    body = [render_board(board, "latex", kind) for kind, board in boards * 2] + [
        render_dataframe(pd.DataFrame({"a": SPECIAL_NAMES}), "latex")
    ]
    (tmp_path / "paper.tex").write_text(
        "\n".join([r"\documentclass{article}\begin{document}", *body, r"\end{document}"])
    )
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert process.returncode == 0, process.stdout[-2000:]
    assert "Missing character" not in (tmp_path / "paper.log").read_text("latin-1")
