"""docs/update_tables.py fills the marked regions of pages, and the committed pages are up to date."""

import runpy
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

SCRIPT = Path(__file__).parents[2] / "docs" / "update_tables.py"
START, END = "<!-- table: tables.py:sizes -->\n", "<!-- end of table -->\n"


def run_script(script, *arguments):
    return CliRunner().invoke(runpy.run_path(str(script))["main"], arguments, catch_exceptions=False)


@pytest.fixture
def script(tmp_path):
    """A copy of the script, in a repository that has one table."""
    (tmp_path / "docs").mkdir()
    (tmp_path / "tables.py").write_text("def create_tables():\n    return {'sizes': r'| new \\1 |'}\n")
    return shutil.copy(SCRIPT, tmp_path / "docs")


def test_update_replaces_only_marked_regions(script, tmp_path):
    readme, page = tmp_path / "README.md", tmp_path / "docs" / "page.md"
    readme.write_text(f"Before\n{START}| old |\n{END}Between\n{START}{END}After\n")
    page.write_text(START + END)
    assert run_script(script).exit_code == 0
    region = f"{START}\n| new \\1 |\n\n{END}"
    assert readme.read_text() == f"Before\n{region}Between\n{region}After\n"
    assert page.read_text() == region
    assert run_script(script, "--check").exit_code == 0


def test_check_reports_outdated_page_without_writing(script, tmp_path):
    (tmp_path / "README.md").write_text(text := f"{START}| old |\n{END}")
    result = run_script(script, "--check")
    assert result.exit_code == 1
    assert "README.md are out of date" in result.stderr
    assert (tmp_path / "README.md").read_text() == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{START}Prose\n{START}{END}", "malformed region"),
        (END, "malformed region"),
        (START.replace("sizes", "typo") + END, "no table typo. Its tables are sizes"),
        (START.replace("tables.py", "typo.py") + END, "typo.py, which does not exist"),
    ],
)
def test_update_rejects_invalid_marker(script, tmp_path, text, message):
    (tmp_path / "README.md").write_text(text)
    result = run_script(script)
    assert result.exit_code == 2
    assert message in result.stderr
    assert (tmp_path / "README.md").read_text() == text


def test_update_reports_unused_table(script, tmp_path):
    (tmp_path / "tables.py").write_text("def create_tables():\n    return {'sizes': '', 'times': ''}\n")
    (tmp_path / "README.md").write_text(START + END)
    result = run_script(script)
    assert result.exit_code == 1
    assert "No page shows tables.py:times." in result.stderr


@pytest.mark.slow
def test_committed_tables_match_their_records():
    result = run_script(SCRIPT, "--check")
    assert result.exit_code == 0, result.stderr
