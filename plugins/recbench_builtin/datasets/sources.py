"""Where the files of a public dataset come from: a local directory, or a verified download."""

import os
from collections.abc import Sequence
from pathlib import Path

from recbench import InputError

_TIMEOUT_SECONDS = 10


def get_data_root() -> Path | None:
    """Return the directory that `RECBENCH_DATA` names, or None if the variable is not set."""
    data_root = os.environ.get("RECBENCH_DATA")
    return Path(data_root).expanduser() if data_root else None


def download_file(urls: Sequence[str], sha256: str, cache_name: str, manual_steps: str) -> Path:
    """Return the path of a file in the user's cache, downloading it if it is missing or corrupt.

    Args:
        urls: Sources of the same file, which are tried in order.
        sha256: The file's checksum. A download that does not match it is discarded.
        cache_name: The file's name in the cache.
        manual_steps: The error message's instructions for supplying the file.

    Raises:
        InputError: If every source fails. The message has the reason for each.
    """
    import platformdirs
    import pooch

    cache_directory = platformdirs.user_cache_path("recbench") / "datasets"
    reasons = []
    for url in urls:
        downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
        try:
            return Path(
                pooch.retrieve(url, f"sha256:{sha256}", cache_name, cache_directory, downloader=downloader)
            )
        except OSError as error:
            reasons.append(f"{url}: {_get_root_cause(error)}")
        except ValueError:
            reasons.append(f"{url}: wrong checksum")
    raise InputError(f"Cannot download {cache_name} ({'; '.join(reasons)}). {manual_steps}")


def _get_root_cause(error: BaseException) -> BaseException:
    """Return the innermost exception, since `requests` wraps a short message in several long ones."""
    return _get_root_cause(error.__context__) if error.__context__ else error
