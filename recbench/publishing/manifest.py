"""The manifest, a file that identifies a published directory and holds its settings."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import pydantic

from recbench.errors import InputError
from recbench.storage.record import FORMAT_VERSION
from recbench.storage.store import ResultStore

Layout = Literal["site", "repository"]
LAYOUTS: tuple[Layout, ...] = get_args(Layout)
MANIFEST, README = "manifest.json", "README.md"
RECBENCH_VERSION = version("recbench-adversarial")
_STAMP_PATTERN = re.compile(
    r"^<!-- Generated from (\d{1,9}) records \(\w+\) by recbench ([\w.+!-]{1,40}) "
    r"with matplotlib ([\w.+!-]{1,40})\. -->$",
    re.MULTILINE,
)
# An HTTP URL, or a relative one whose first segment cannot be read as a scheme or a host. Browsers remove
# control characters and read a backslash as a slash, so neither may occur.
_URL_PATTERN = re.compile(r"""(https?://(?=[^/])|(?!/|[^/?#]*:))[^\x00-\x20\x7f\\<>"]+""")


class _Settings(pydantic.BaseModel):
    """The fields that `manifest.json` has in both layouts.

    Attributes:
        format: The version of the record format.
        layout: Which files the directory holds.
        title: The site's title.
        note: The text in the footer of each page.
        links: Further URLs for the navigation, by their text.
    """

    format: int
    layout: Layout = "site"
    title: str
    note: str
    links: dict[str, str] = {}


class Manifest(_Settings):
    """The content of `manifest.json`. In the `repository` layout, the README holds these further fields.

    Attributes:
        trials: The number of records.
        published_by: The version of recbench that wrote the directory.
        matplotlib: The version of matplotlib that drew the charts.
        files: The generated files, relative to the directory. The `repository` layout lists none.
    """

    trials: int
    published_by: str
    matplotlib: str = "unknown"
    files: list[str]


class ReadmeStamp(NamedTuple):
    """The fields of `Manifest` that differ between two branches, and would conflict in `manifest.json`."""

    trials: int
    published_by: str
    matplotlib: str

    def format(self, records_hash: str) -> str:
        """Return the README's last line. With `records_hash`, any other set of records changes it."""
        return (
            f"<!-- Generated from {self.trials} records ({records_hash[:12]}) by recbench "
            f"{self.published_by} with matplotlib {self.matplotlib}. -->"
        )


def read_manifest(directory: Path) -> Manifest:
    """Read the manifest of a published directory.

    Raises:
        InputError: The manifest is missing or damaged, or has a newer format.
    """
    path = directory / MANIFEST
    try:
        content = path.read_bytes()
        settings = _Settings.model_validate_json(content)
        if settings.layout == "repository":
            manifest = Manifest(**settings.model_dump(), **_read_stamp(directory)._asdict(), files=[])
        else:
            manifest = Manifest.model_validate_json(content)
    except OSError:
        raise InputError(
            f"{directory} has no {MANIFEST}. Pass a directory that recbench publish wrote."
        ) from None
    except pydantic.ValidationError:
        raise InputError(f"{path} is damaged, or recbench did not write it. Restore or remove it.") from None
    if manifest.format > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {manifest.format}, newer than {FORMAT_VERSION}. Upgrade recbench."
        )
    validate_links(manifest.links, str(path))
    return manifest


def _read_stamp(directory: Path) -> ReadmeStamp:
    """Return the README's stamp. A merge conflict has two, and only the lower count must hold after it."""
    matches = []
    with suppress(OSError):
        matches = _STAMP_PATTERN.findall((directory / README).read_text("utf-8", errors="replace"))
    stamps = (ReadmeStamp(int(record_count), *versions) for record_count, *versions in matches)
    return min(stamps, default=ReadmeStamp(0, RECBENCH_VERSION, "unknown"))


def format_repository_manifest(title: str, note: str, links: Mapping[str, str]) -> str:
    """Return the text of `manifest.json` in the `repository` layout."""
    settings = _Settings(
        format=FORMAT_VERSION, layout="repository", title=title, note=note, links=dict(links)
    )
    return json.dumps(settings.model_dump(), indent=1) + "\n"


def validate_links(links: Mapping[str, str], origin: str) -> None:
    """Raise InputError, which names `origin`, if a link has no text or an unsafe URL."""
    for text, url in links.items():
        if not text.strip() or not _URL_PATTERN.fullmatch(url):
            raise InputError(
                f"{origin} has the invalid link {f'{text}={url}'[:80]!r}. Expected TEXT=URL, where URL has "
                "no spaces, and starts with https:// or http:// or is relative, as in Manual=manual/."
            )


def validate_record_count(store: ResultStore) -> None:
    """Raise InputError if `store` is a published directory, and read fewer records than it lists."""
    if store.archive_line_count and (store.directory / MANIFEST).exists():
        line_count, published_count = store.archive_line_count, read_manifest(store.directory).trials
        if line_count < published_count:
            raise InputError(
                f"The records in {store.directory} are not as they were published: there are {line_count:,} "
                f"of {published_count:,}. Restore them."
            )
