"""The manual's Sphinx configuration, on a small repository. CI builds the real pages."""

import io
import re
import shutil
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

import recbench

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
# Sphinx warns of its own and MyST's deprecated calls.
pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
FILES = {
    "README.md": "# Readme\n",
    "CONTRIBUTING.md": "# Contributing\n\n## Setting up\n\n[Usage](docs/guides/usage.md#first-steps)\n",
    "leaderboards/README.md": "# Leaderboards\n",
    "leaderboards/curve.svg": '<svg xmlns="http://www.w3.org/2000/svg"/>',
    "docs/contributing.md": "# Placeholder\n",
    "docs/index.md": (
        "# Home\n\n## Guides\n\n- [Short title](guides/usage.md): text\n\n"
        "## Development\n\n- [Contributing](../CONTRIBUTING.md): text\n"
    ),
    "docs/guides/usage.md": """# Usage

## First steps

[Setup](../../CONTRIBUTING.md#setting-up) [Readme](../../README.md) [Boards](../../leaderboards/README.md)
![Curve](../../leaderboards/curve.svg)

```text
functions[0](../../README.md)
```

<!-- sphinx
.. autoexception:: recbench.InputError
-->
""",
}


def build_manual(repository, files):
    """Build `files` with the real configuration, and return the warnings."""
    application = pytest.importorskip("sphinx.application")
    from sphinx.util.docutils import docutils_namespace

    for name, text in files.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(text, "utf-8")
    docs, warnings = repository / "docs", io.StringIO()
    shutil.copytree(DOCS_DIRECTORY, docs, ignore=shutil.ignore_patterns("*.md"), dirs_exist_ok=True)
    with docutils_namespace():
        application.Sphinx(
            docs, docs, repository / "manual", repository / "doctrees", "html", status=None, warning=warnings
        ).build()
    return warnings.getvalue()


def parse_page(path):
    return BeautifulSoup(path.read_text("utf-8"), "html.parser")


def find_links(page, selector):
    return {link.text: link["href"] for link in page.select(f"{selector} a.reference")}


@pytest.mark.slow
def test_build_resolves_links_that_leave_docs(tmp_path):
    assert build_manual(tmp_path, FILES) == ""
    guides = tmp_path / "manual" / "guides"
    page = parse_page(guides / "usage.html")
    assert find_links(page, "article") == {
        "Setup": "../contributing.html#setting-up",
        "Readme": "../index.html",
        "Boards": "../../index.html",
    }
    assert find_links(page, ".sidebar-tree") == {
        "← Leaderboards": "../../index.html",
        "Short title": "#",
        "Contributing": "../contributing.html",
    }
    assert [caption.text for caption in page.select(".sidebar-tree .caption")] == ["Guides", "Development"]
    assert page.article.pre.text.strip() == "functions[0](../../README.md)"
    assert recbench.InputError.__doc__ in page.article.text
    assert page.article.img
    for element in page.select("[src], link[rel=stylesheet]"):
        assert (guides / (element.get("src") or element["href"]).partition("?")[0]).is_file()
    included_page = parse_page(tmp_path / "manual" / "contributing.html")
    assert find_links(included_page, "article") == {"Usage": "guides/usage.html#first-steps"}


@pytest.mark.slow
def test_build_warns_of_broken_links_and_unlisted_pages(tmp_path):
    text = "# Other\n\n[a](no-page.md) [b](guides/usage.md#no-anchor) [c](../CONTRIBUTING.md#no-section)\n"
    warnings = build_manual(tmp_path, FILES | {"docs/other.md": text})
    for expected in ("no-page", "no-anchor", "no-section", "isn't included in any toctree"):
        assert expected in warnings


def test_api_reference_lists_every_public_name():
    text = "".join(
        (DOCS_DIRECTORY / "reference" / name).read_text("utf-8") for name in ("api.md", "plugin-api.md")
    )
    documented_names = set(re.findall(r"^\.\. [\w:]+:: recbench\.([\w.]+)", text, re.MULTILINE))
    public_names = set(recbench.__all__) - {"metrics", "testing"}
    for module in ("metrics", "testing"):
        public_names |= {f"{module}.{name}" for name in getattr(recbench, module).__all__}
    assert public_names - documented_names == set()
