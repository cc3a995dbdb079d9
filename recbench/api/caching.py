"""The cache of stages that persists between runs."""

import pandas as pd

from recbench.execution.cache import get_user_cache


def cache(*, clear: bool = False) -> pd.DataFrame:
    """Describe the cache of slow stages, such as trained generators.

    Args:
        clear: Delete the cache's entries first.

    Returns:
        One row, with the columns `directory`, `entries`, `bytes` and `limit`.
    """
    user_cache = get_user_cache()
    if clear:
        user_cache.evict_to_size(0)
    sizes = [status.st_size for status, _ in user_cache.list_entries()]
    row = {
        "directory": str(user_cache.directory),
        "entries": len(sizes),
        "bytes": sum(sizes),
        "limit": user_cache.max_bytes,
    }
    return pd.DataFrame([row])
