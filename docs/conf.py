"""The Sphinx configuration of the manual. CONTRIBUTING.md has the build command."""

import sys
from pathlib import Path

from pygments.lexers.shell import BashLexer
from sphinx.highlighting import lexers

sys.path.insert(0, str(Path(__file__).with_name("_extensions")))

project = "recbench"
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_click",
    "sphinx_copybutton",
    "repository_markdown",
]

myst_heading_anchors = 4
myst_enable_extensions = ["attrs_inline"]
# Typographic quotes and dashes would corrupt the options and selectors in help texts.
smartquotes = False
# The `console` blocks hold commands without prompts, which Pygments would render as output.
lexers["console"] = BashLexer()

# A name between backticks in a docstring becomes a link if it is documented, and code otherwise.
default_role = "py:obj"
autodoc_member_order = "bysource"
autodoc_typehints = "signature"
napoleon_use_ivar = True
python_use_unqualified_type_names = True
python_maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "recbench manual"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
templates_path = ["_templates"]
html_sidebars = {
    "**": [
        "sidebar/brand.html",
        "sidebar/search.html",
        "sidebar/scroll-start.html",
        "sidebar/leaderboards.html",
        "sidebar/navigation.html",
        "sidebar/scroll-end.html",
    ]
}
html_copy_source = False
html_show_copyright = False
