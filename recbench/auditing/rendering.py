"""The Jinja environment of the self-contained reports, whose templates extend `report.html`."""

from pathlib import Path

import jinja2

from recbench.publishing.rendering import JINJA, TEMPLATE_DIRECTORY

# The site's directory provides `common.css` and the macros of `parts.html`.
REPORT_JINJA = JINJA.overlay(
    loader=jinja2.FileSystemLoader([Path(__file__).with_name("templates"), TEMPLATE_DIRECTORY])
)
