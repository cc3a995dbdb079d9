"""The adapter for a model in any language, which runs as an external program."""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from subprocess import DEVNULL, Popen
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import AfterValidator, Field, FilePath

from recbench import Array, Context, InputError, Interactions, Recommender
from recbench_builtin.recommenders.adapters.library import (
    NEGATIVE_WEIGHTS_REASON,
    draw_seed,
    has_negative_values,
)
from recbench_builtin.recommenders.adapters.outputs import read_output
from recbench_builtin.recommenders.adapters.watchdog import Watchdog

# Matches quoted text and escape sequences, and captures any other backslash.
_LITERAL_BACKSLASH_PATTERN = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\[\s'"\\]|(\\)""")
_EXAMPLE_PROGRAM = """
import collections, csv, os, sys
with open(sys.argv[1]) as train:
    counts = collections.Counter(row["item"] for row in csv.DictReader(train))
with open(sys.argv[2] + "/scores.csv", "w") as scores:
    for user in range(int(os.environ["RECBENCH_USERS"])):
        scores.writelines(f"{user},{item},{count}\\n" for item, count in counts.items())
"""


def split_arguments(text: str) -> list[str]:
    """Split `text` as a POSIX shell does, but a backslash escapes only whitespace, a quote or a backslash."""
    return shlex.split(_LITERAL_BACKSLASH_PATTERN.sub(lambda match: match[0] + (match[1] or ""), text))


def _validate_shell_arguments(text: str) -> str:
    if any(argument.rpartition("=")[2].startswith(("/", "~")) for argument in split_arguments(text)):
        raise ValueError("a local path would appear on leaderboards. Use PATH, a #! line or a relative path")
    return text


ShellArguments = Annotated[str, AfterValidator(_validate_shell_arguments)]


class Command(Recommender):
    """Runs an external program: command:program=model.R,runner=Rscript.

    It is called as RUNNER PROGRAM TRAIN OUT ARGS, with no shell. TRAIN is a CSV file of user,item,rating and
    any timestamp; users and items count from 0. RECBENCH_USERS, RECBENCH_ITEMS and RECBENCH_SEED are set.
    It writes OUT/scores.csv (user,item,score), or OUT/users.csv and OUT/items.csv (index, then factors).
    """

    name = "command"
    revision = 2
    runs_programs = True

    program: Annotated[FilePath, Field(description="a script or executable; editing it re-runs its trials")]
    runner: Annotated[ShellArguments, Field(description="the interpreter: Rscript, node, 'java -jar'")] = ""
    args: Annotated[ShellArguments, Field(description="further arguments")] = ""
    reads: Annotated[
        Literal["likes", "weights", "ratings"],
        Field(description="likes: every value is 1; weights: every value counts for its item"),
    ] = "likes"
    gives: Annotated[
        Literal["scores", "ratings"],
        Field(description="ratings: the scores are predictions; needs reads=ratings"),
    ] = "scores"

    @classmethod
    def specialised(cls, parameters: Mapping[str, Any]) -> type[Self]:
        predicts_ratings = parameters.get("gives") == "ratings"
        is_explicit = parameters.get("reads") == "ratings"
        if predicts_ratings and not is_explicit:
            raise InputError("gives=ratings requires rating values as input. Add reads=ratings.")
        declarations = {
            "__module__": __name__,
            "__doc__": cls.__doc__,
            "revision": vars(cls).get("revision"),
            "predicts_ratings": predicts_ratings,
            "feedback": "explicit" if is_explicit else "implicit",
            "reads_weights": not is_explicit,
        }
        reads_values = parameters.get("reads") in ("weights", "ratings")
        return type(cls.__name__, (cls,), declarations) if reads_values else cls

    @classmethod
    def example(cls, directory: Path) -> dict[str, Any]:
        (directory / "popular.py").write_text(_EXAMPLE_PROGRAM, "utf-8")
        return {
            "program": directory / "popular.py",
            "runner": "python" if sys.platform == "win32" else "python3",
        }

    @classmethod
    def is_publishable(cls, parameter: str, value: str) -> bool:
        is_program_name = parameter == "runner" and re.fullmatch(r"[\w.-]+", value)
        return bool(is_program_name) or super().is_publishable(parameter, value)

    def skip_reason(self, train: Interactions) -> str | None:
        if self.reads == "weights" and has_negative_values(train):
            return NEGATIVE_WEIGHTS_REASON
        return super().skip_reason(train)

    def fit(self, train: Interactions, context: Context) -> None:
        columns = {"user": train.users, "item": train.items}
        columns["rating"] = np.ones(len(train), np.int32) if self.reads == "likes" else train.ratings
        if train.timestamps is not None:
            columns["timestamp"] = train.timestamps
        variables = {
            "RECBENCH_USERS": str(train.n_users),
            "RECBENCH_ITEMS": str(train.n_items),
            "RECBENCH_SEED": str(draw_seed(context)),
        }
        with TemporaryDirectory(prefix="recbench-") as directory, Watchdog(directory) as watchdog:
            train_path, output_directory = Path(directory, "train.csv"), Path(directory, "out")
            output_directory.mkdir()
            pd.DataFrame(columns).to_csv(train_path, index=False, float_format="%.15g", lineterminator="\n")
            self._run_program(train_path, output_directory, variables, watchdog)
            self._output = read_output(output_directory, train, require_all_pairs=self.predicts_ratings)

    def scores(self, users: Array) -> Array:
        return self._output.compute_scores(users)

    def _run_program(
        self, train_path: Path, output_directory: Path, variables: dict[str, str], watchdog: Watchdog
    ) -> None:
        """Run the program to completion, and raise `InputError` if it cannot start or exits with an error."""
        paths = map(str, (self.program.absolute(), train_path, output_directory))
        command = [*split_arguments(self.runner), *paths, *split_arguments(self.args)]
        log_path = output_directory.with_name("output")
        try:
            with log_path.open("wb") as log_file:
                program = Popen(
                    command,
                    env=os.environ | variables,
                    stdin=DEVNULL,
                    stdout=log_file,
                    stderr=log_file,
                    process_group=0,
                )
        except OSError as error:
            raise InputError(
                f"Cannot start {self.runner or self.program.name}: {error.strerror}. "
                "Set runner= to a program on your PATH, or make the file executable with a #! line."
            ) from None
        with program, watchdog.guard_process(program.pid):
            exit_status = program.wait()
        if exit_status:
            output_tail = log_path.read_bytes()[-2000:].decode(errors="replace").strip() or "no output"
            raise InputError(f"{self.program.name} exited with status {exit_status}: {output_tail}")
