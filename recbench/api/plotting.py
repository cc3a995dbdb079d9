"""Drawing figures from results."""

import pkgutil
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from recbench.analysis.results import normalize_records
from recbench.api.stored import read_stored_records
from recbench.errors import InputError, translate_os_errors
from recbench.registry.discovery import PluginFiles, discover_plugins
from recbench.storage.atomic_write import validate_overwrite

# This metadata identifies a file as a figure, which a later call may overwrite.
_CREATOR = "recbench plot"
_FILE_TYPES_WITH_METADATA = ("pdf", "png", "svg")


def plot(
    directory: str | Path, to: str | Path | None = None, *, file_type: str = "png", plugins: PluginFiles = ()
) -> list[Path]:
    """Write every registered figure for which a results directory has finished trials.

    Args:
        directory: A results directory or a published one.
        to: The output directory. The default is `figures` in `directory`.
        file_type: `png`, `svg` or `pdf`.
        plugins: Plugin files, which may register more figures.

    Returns:
        The paths of the files that were written.

    Raises:
        InputError: No figure applies, a file cannot be written, or another file in `to` has a figure's name.
    """
    records = normalize_records(read_stored_records(directory, plugins))
    finished_records = [record for record in records if record.status == "ok"]
    output_directory = Path(directory, "figures") if to is None else Path(to)
    paths = []
    # A dollar sign in a user's name or id must not start a formula, in a third party's figures either.
    with matplotlib.rc_context({"text.parse_math": False}):
        for name, import_path in discover_plugins(plugins).figures.items():
            for page_number, figure in enumerate(pkgutil.resolve_name(import_path)(finished_records), 1):
                stem = f"{name}-{page_number}" if page_number > 1 else name
                paths.append(output_directory / f"{stem}.{file_type}")
                _save_figure(figure, paths[-1], file_type, may_overwrite_any=to is None)
    if not paths:
        raise InputError(
            f"{directory} has no finished trials that any figure draws. Run a poisoning attack first."
        )
    return paths


def _save_figure(figure: Figure, path: Path, file_type: str, *, may_overwrite_any: bool) -> None:
    with translate_os_errors(f"write {path}", "Choose another directory."):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not may_overwrite_any:
            validate_overwrite(path, _CREATOR)
        if file_type in _FILE_TYPES_WITH_METADATA:
            figure.savefig(path, metadata={"Creator": _CREATOR})
        else:
            figure.savefig(path)
