"""Writing files so that each appears completely or not at all, and replaces no file of the user's."""

import os
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from recbench.errors import InputError


def validate_overwrite(path: Path, marker: str) -> None:
    """Raise InputError if `path` is a file without `marker`, which the calling command puts in its output."""
    with suppress(PermissionError):
        if not path.is_file() or marker.encode() in path.read_bytes():
            return
    raise InputError(
        f"{path} exists, and this command did not write it. Move it, or choose another path with --to."
    )


def write_atomically(files: dict[Path, bytes], *, durable: bool = True, mode: int = 0o666) -> None:
    """Write `files` in order, with the permissions `mode` minus the umask. `durable` syncs them to disk."""
    partials = {path: path.with_name(f".{os.urandom(16).hex()}.partial") for path in files}
    try:
        with ExitStack() as stack:
            streams = []
            for path, content in files.items():
                streams.append(
                    stack.enter_context(open(partials[path], "xb", opener=partial(os.open, mode=mode)))
                )
                streams[-1].write(content)
                streams[-1].flush()
            for stream in streams if durable else ():  # after all writes, which halves its cost
                os.fsync(stream.fileno())
        for path, partial_path in partials.items():
            partial_path.replace(path)
    except BaseException:
        for partial_path in partials.values():
            partial_path.unlink(missing_ok=True)
        raise
