"""A Sphinx extension that builds the manual from Markdown that is written for a code host.

It rewrites each page's source before MyST parses it:

- A page in `INCLUDED_FILES` is replaced by its file from outside docs/.
- A link to such a file points to its page, and a link to the leaderboards' README to their site.
- The links that the home page lists under each heading become that section of the navigation.
- A comment that starts with the line `<!-- sphinx` becomes the reStructuredText that it holds.
"""

import os
import re
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.util.typing import ExtensionMetadata

# The file that each page includes, relative to the repository.
INCLUDED_FILES = {"contributing": "CONTRIBUTING.md", "changelog": "CHANGELOG.md"}
# The first alternative consumes fenced code, so that nothing in it is treated as a link.
RELATIVE_LINK = re.compile(
    r"^```.*?^```|\]\((?!\w+:)(?P<path>[^)#\s]+)(?P<anchor>#[^)\s]*)?\)", re.MULTILINE | re.DOTALL
)
SECTION = re.compile(r"^## (.+)\n((?:(?!## ).*\n)*)", re.MULTILINE)
LISTED_PAGE = re.compile(r"^- \[(.+?)\]\(([^)#]+)\.md\)", re.MULTILINE)
DIRECTIVE_COMMENT = re.compile(r"^<!-- sphinx\n(.*?)^-->", re.MULTILINE | re.DOTALL)


def rewrite_links(text: str, source_file: Path, page: Path, docs_directory: Path) -> str:
    """Make the relative links of `text`, which was read from `source_file`, valid in `page`."""
    repository = docs_directory.parent
    pages_by_file = {
        repository / file: docs_directory / f"{name}.md" for name, file in INCLUDED_FILES.items()
    }
    pages_by_file[repository / "README.md"] = docs_directory / "index.md"

    def format_relative_path(target: Path) -> str:
        return Path(os.path.relpath(target, page.parent)).as_posix()

    def rewrite_link(link: re.Match[str]) -> str:
        if not link["path"]:
            return link[0]
        target = (source_file.parent / link["path"]).resolve()
        if target.name == "README.md" and repository / "leaderboards" in target.parents and target.exists():
            # The manual is deployed in a subdirectory of the site. MyST leaves an external link unresolved.
            return f"]({format_relative_path(repository / 'index.html')}){{.external}}"
        return f"]({format_relative_path(pages_by_file.get(target, target))}{link['anchor'] or ''})"

    return RELATIVE_LINK.sub(rewrite_link, text)


def create_navigation(home_page: str) -> str:
    """Return a hidden toctree for each section of `home_page` that lists pages."""
    toctrees = []
    for caption, section in SECTION.findall(home_page):
        if entries := [f"{title} <{name}>" for title, name in LISTED_PAGE.findall(section)]:
            toctrees.append(
                "\n".join(["```{toctree}", ":hidden:", f":caption: {caption}", "", *entries, "```"])
            )
    return "\n\n".join(toctrees)


def rewrite_source(app: Sphinx, page_name: str, source: list[str]) -> None:
    """Handle the `source-read` event, whose `source` holds the page's text as its only element."""
    docs_directory = Path(app.srcdir).resolve()
    page = source_file = docs_directory / f"{page_name}.md"
    text = source[0]
    if page_name in INCLUDED_FILES:
        source_file = docs_directory.parent / INCLUDED_FILES[page_name]
        app.env.note_dependency(source_file)
        text = source_file.read_text("utf-8")
    text = rewrite_links(text, source_file, page, docs_directory)
    if page_name == app.config.root_doc:
        text += f"\n{create_navigation(text)}\n"
    source[0] = DIRECTIVE_COMMENT.sub(r"```{eval-rst}\n\1```", text)


def setup(app: Sphinx) -> ExtensionMetadata:
    """Register the extension."""
    app.connect("source-read", rewrite_source)
    return {"parallel_read_safe": True}
