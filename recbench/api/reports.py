"""Validating the path of an HTML report, and writing the report."""

from pathlib import Path

from recbench.errors import InputError, translate_os_errors
from recbench.storage.atomic_write import validate_overwrite, write_atomically


def validate_report_path(path: Path, marker: str) -> None:
    """Check `path` before the work starts.

    Args:
        path: The path of the report.
        marker: A text that each report of the calling command contains. A file without it is not replaced.

    Raises:
        InputError: `path` is not an .html file in an existing directory, or is a file without `marker`.
    """
    # Requiring the suffix also prevents overwriting a ratings file.
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write the report to {path}. Name an .html file in a directory that exists.")
    validate_overwrite(path, marker)


def write_report(path: Path, html: str, marker: str, hint: str = "Choose another file.") -> None:
    """Write `html` to `path` atomically.

    Raises:
        InputError: `path` is a file without `marker`, or cannot be written. The latter message has `hint`.
    """
    # Checked again, since another file may have been created there after `validate_report_path`.
    validate_overwrite(path, marker)
    with translate_os_errors(f"write {path}", hint):
        write_atomically({path: html.encode(errors="replace")})
