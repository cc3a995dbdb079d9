"""The encoding of the command's output."""

import io
import sys


def configure_output_encoding() -> None:
    """Write UTF-8 to files and pipes, whatever the locale or the Windows code page.

    A terminal keeps its encoding, and shows other characters as escape sequences.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
