"""The Jinja environment. Templates read a page model, and call only the filters that render its parts."""

import shlex
from functools import partial
from pathlib import Path

import jinja2

from recbench.reporting.renderers import (
    escape_markdown,
    render_html,
    render_markdown,
)
from recbench.reporting.svg import render_svg

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
JINJA = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATE_DIRECTORY),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
JINJA.filters |= {
    "md": escape_markdown,
    "markdown_table": partial(render_markdown, stacks_details=True),
    "html_table": render_html,
    "svg": render_svg,
    "shell_quote": shlex.quote,
}
