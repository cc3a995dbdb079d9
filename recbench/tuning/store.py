"""The stored validation scores, from which an interrupted search resumes."""

import json
import math
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from recbench.errors import translate_os_errors
from recbench.storage.atomic_write import write_atomically


class ScoreStore:
    """One JSON file for each finished trial, in the subdirectory `tuning` of a results directory."""

    def __init__(self, results_directory: str | Path) -> None:
        self._directory = Path(results_directory) / "tuning"

    def create(self) -> None:
        """Create the directory, which git ignores. The results directory is private, as in a run."""
        with self._translate_write_errors():
            self._directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._directory.mkdir(exist_ok=True)
            if not (ignore_file := self._directory / ".gitignore").exists():
                ignore_file.write_text("*.json\n.gitignore\n")

    def get(self, key: str) -> float | None:
        """Return the score of `key`, or None if its file is missing or damaged."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            score = float(json.loads((self._directory / f"{key}.json").read_bytes())["score"])
            return score if math.isfinite(score) else None
        return None

    def put(self, key: str, score: float, **labels: str) -> None:
        """Store `score`, with `labels` for whoever reads the file."""
        content = json.dumps(labels | {"score": score}) + "\n"
        with self._translate_write_errors():
            write_atomically({self._directory / f"{key}.json": content.encode()})

    def _translate_write_errors(self) -> AbstractContextManager[None]:
        return translate_os_errors(f"write to {self._directory}", "Choose another directory with --out.")
