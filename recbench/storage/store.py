"""A results directory: one JSON file for each trial, with its fake profiles beside it.

`trials/ID.json` is the trial's current record: the one that a run last computed or reused. A finished
record that it displaces moves to `trials/superseded`. So does a failure that may not displace it.
"""

import io
import logging
import os
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock

from recbench.data import Array, compute_hash
from recbench.errors import InputError, translate_os_errors
from recbench.storage.atomic_write import write_atomically
from recbench.storage.header import RecordLike
from recbench.storage.record import Record
from recbench.storage.record_files import iterate_archive_lines, parse_record, read_record, read_record_file

log = logging.getLogger(__name__)

MAX_PROFILE_BYTES = 2**31

# Takes a record's JSON and its location, as `parse_record` does, and returns None if it is damaged.
type RecordParser[T] = Callable[[bytes, str], T | None]


class ResultStore:
    """Reads and writes the records of a results directory. Reading never unpickles or executes anything."""

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory)
        self._trials = self.directory / "trials"
        self._superseded = self._trials / "superseded"
        # The number of lines that the last call of `iterate_archived_records` has read.
        self.archive_line_count = 0

    def create(self) -> None:
        """Create the directory. Trials can hold real users' ratings, so it is private and ignored by git."""
        with self._translate_write_errors():
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._trials.mkdir(mode=0o700, exist_ok=True)
            # Once only, so that an owner who then opens the directory to a group is not overruled.
            if not (ignore_file := self._trials / ".gitignore").exists():
                with suppress(PermissionError):  # another user's directory, or a file system without modes
                    self._trials.chmod(0o700)
                ignore_file.write_text("*\n")

    def get(self, trial_id: str, key: str, code_hash: str, *, make_current: bool = False) -> Record | None:
        """Return the trial's record that can be reused, if there is one. Failures are never reused.

        Args:
            trial_id: The trial's id.
            key: The key that the record must have.
            code_hash: The hash that it must have, unless it is a published record.
            make_current: Make the record the one that `parse_records` returns for its trial.
        """
        path = self._trials / f"{trial_id}.json"
        current = read_record(path)
        if current and (current.key, current.code_hash) == (key, code_hash) and current.status != "failed":
            return current
        superseded_path = self._get_superseded_path(trial_id, key, code_hash)
        superseded = read_record(superseded_path) if current or self._superseded.exists() else None
        archived = self._archived_by_key.get((key, code_hash)) or self._archived_by_key.get((key, None))
        if make_current and (superseded or (archived and current)):
            with self._lock():
                self._preserve_current(trial_id)
                if superseded:
                    self._copy_record(superseded_path, path)
                _delete_record(superseded_path if superseded else path)
        return superseded or archived

    def put(self, record: Record, arrays: dict[str, Array] | None = None) -> Record | None:
        """Store `record` and its profiles, and return the finished record that it supersedes, if any."""
        path = self._trials / f"{record.trial}.json"
        files = {}
        if arrays is not None:
            buffer = io.BytesIO()
            np.savez_compressed(buffer, allow_pickle=False, key=_get_profiles_key(record), **arrays)
            files[path.with_suffix(".npz")] = buffer.getvalue()
        content = record.model_dump_json().encode() + b"\n"
        failure_path = self._superseded / f"{record.trial}-failed.json"
        with self._lock():
            current = read_record(path)
            if current and current.status == "ok" and record.status == "failed":
                self._write({failure_path: content})
                return None
            is_repeat = current and _get_profiles_key(current) == _get_profiles_key(record)
            superseded = None if is_repeat or not current else self._preserve_current(record.trial)
            self._write(files | {path: content})  # the record last, so that one which exists is complete
            if current:
                failure_path.unlink(missing_ok=True)
        return superseded

    def iterate_archived_records[T](
        self,
        parse: RecordParser[T],
        *,
        skip_damaged: bool = False,
        line_numbers: Collection[int] | None = None,
    ) -> Iterator[tuple[int, T]]:
        """Yield the records in JSON Lines files, as in a published directory, with their line numbers.

        Args:
            parse: Parses each record.
            skip_damaged: Log a warning about damaged records, instead of raising InputError at the end.
            line_numbers: The lines to parse, counted from 1 through all files. The default is all.
        """
        damaged_numbers, self.archive_line_count = [], 0
        describe_line = partial("Line {} of the records in {directory}".format, directory=str(self.directory))
        for line_number, line in enumerate(iterate_archive_lines(self.directory), 1):
            self.archive_line_count = line_number
            if line.isspace() or (line_numbers is not None and line_number not in line_numbers):
                continue
            if record := parse(line, describe_line(line_number)):
                yield line_number, record
            else:
                damaged_numbers.append(line_number)
        if damaged_numbers:
            _report_damaged(describe_line(damaged_numbers[0]), len(damaged_numbers), skip_damaged)

    def parse_records[T: RecordLike](
        self, parse: RecordParser[T], *, all_versions: bool = False, skip_damaged: bool = False
    ) -> list[T]:
        """Return each trial's current record, or its archived records if it has none.

        Args:
            parse: Parses each record, including those that are then left out.
            all_versions: Also return the superseded records, and the archived ones of all trials.
            skip_damaged: Log a warning about a damaged record, instead of raising InputError.
        """
        local = list(self._iterate_local_records(parse, all_versions, skip_damaged))
        archived = [record for _, record in self.iterate_archived_records(parse, skip_damaged=skip_damaged)]
        if local and archived and not all_versions:
            finished_ids = {item.trial for item in archived if item.status == "ok"}
            local = [item for item in local if item.status != "failed" or item.trial not in finished_ids]
            local_ids = {item.trial for item in local}
            archived = [item for item in archived if item.trial not in local_ids]
        if not local and not archived:
            raise InputError(
                f"{self.directory} holds no results. Give the --out directory of a recbench run."
            )
        return [*archived, *local]

    def _iterate_local_records[T](
        self, parse: RecordParser[T], all_versions: bool, skip_damaged: bool
    ) -> Iterator[T]:
        directories = [self._trials, self._superseded] if all_versions else [self._trials]
        damaged_paths = []
        for path in sorted(path for directory in directories for path in _list_record_files(directory)):
            if (content := read_record_file(path)) is None:  # another run has just moved it
                continue
            if record := parse(content, path):
                yield record
            else:
                damaged_paths.append(path)
        if damaged_paths:
            _report_damaged(damaged_paths[0], len(damaged_paths), skip_damaged)

    def count_superseded(self) -> int:
        """Return the number of superseded records."""
        return len(_list_record_files(self._superseded))

    def find(self, id_prefix: str) -> Record:
        """Return the one current record whose trial id starts with `id_prefix`."""
        paths = [path for path in self._trials.glob("*.json") if path.stem.startswith(id_prefix)]
        if not paths and any(item.trial.startswith(id_prefix) for item in self._archived_by_key.values()):
            raise InputError(
                f"Archived records hold no profiles. Run trial {id_prefix} again, into another directory."
            )
        if len(paths) != 1:
            raise InputError(
                f"{len(paths)} trials in {self.directory} have an id that starts with {id_prefix!r}. "
                "Take one from the trial column of recbench results."
            )
        if (record := read_record(paths[0])) is None:
            raise InputError(_describe_damage(paths[0]))
        return record

    def read_profiles(self, record: Record) -> dict[str, Array]:
        """Return the packed profiles of `record`. Raise InputError if they are missing or damaged."""
        path = self._trials / f"{record.trial}.npz"
        if path.exists():
            try:
                with np.load(path, allow_pickle=False) as stored:
                    if sum(member.file_size for member in stored.zip.infolist()) > MAX_PROFILE_BYTES:
                        raise ValueError("over the size limit")
                    if stored["key"] == _get_profiles_key(record):
                        return dict(stored)
            except BadZipFile, EOFError, KeyError, MemoryError, ValueError, zlib.error:
                raise InputError(
                    f"{path} is damaged. Delete it and its .json file, and run its suite again."
                ) from None
        raise InputError(f"Trial {record.trial} has no stored profiles. Only finished poisoning trials do.")

    @cached_property
    def _archived_by_key(self) -> dict[tuple[str, str | None], Record]:
        records = (record for _, record in self.iterate_archived_records(parse_record, skip_damaged=True))
        return {(record.key, record.code_hash): record for record in records if record.status != "failed"}

    def _get_superseded_path(self, trial_id: str, key: str, code_hash: str | None) -> Path:
        return self._superseded / f"{trial_id}-{compute_hash(key, code_hash)[:12]}.json"

    def _preserve_current(self, trial_id: str) -> Record | None:
        """Copy the trial's current record to `superseded` and return it, if it is a finished one."""
        path = self._trials / f"{trial_id}.json"
        record = read_record(path)
        if record is None or record.status != "ok":
            return None
        superseded_path = self._get_superseded_path(trial_id, record.key, record.code_hash)
        # After a kill between the two files of the next record, the profiles here are that record's.
        if read_record(superseded_path) is None:
            self._copy_record(path, superseded_path)
        return record

    def _copy_record(self, source: Path, destination: Path) -> None:
        paths = (source.with_suffix(suffix) for suffix in (".npz", ".json"))
        self._write(
            {destination.with_suffix(path.suffix): path.read_bytes() for path in paths if path.exists()}
        )

    def _write(self, files: dict[Path, bytes]) -> None:
        """Files and `superseded` get the permissions of the `trials` directory."""
        mode = self._trials.stat().st_mode & 0o777
        if (parent := next(iter(files)).parent) != self._trials:
            parent.mkdir(mode, exist_ok=True)
        write_atomically(files, mode=mode & 0o666)

    @contextmanager
    def _lock(self) -> Iterator[None]:
        """Keep runs that share the directory from displacing a record that neither has preserved."""
        with self._translate_write_errors(), self._file_lock:
            yield

    @cached_property
    def _file_lock(self) -> FileLock:
        return FileLock(self._trials / ".lock")

    def _translate_write_errors(self) -> AbstractContextManager[None]:
        return translate_os_errors(
            f"write results to {self.directory}",
            "Finished trials are kept: fix that and run again, or choose another directory with --out.",
        )


def _get_profiles_key(record: Record) -> str:
    """Return the value that ties a profiles file to its record."""
    return record.key + (record.code_hash or "")


def _delete_record(path: Path) -> None:
    for suffix in (".json", ".npz"):
        path.with_suffix(suffix).unlink(missing_ok=True)


def _list_record_files(directory: Path) -> list[str]:
    """Return the paths as text: creating and sorting `Path` objects takes as long as parsing the files."""
    with suppress(OSError), os.scandir(directory) as entries:
        return [entry.path for entry in entries if entry.name.endswith(".json")]
    return []


def _describe_damage(first_location: Path | str, damaged_count: int = 1) -> str:
    others = f", as are {damaged_count - 1:,} more records" if damaged_count > 1 else ""
    return f"{first_location} is damaged{others}. Restore it, run its suite again, or delete it."


def _report_damaged(first_location: str, damaged_count: int, skip_damaged: bool) -> None:
    message = _describe_damage(first_location, damaged_count)
    if not skip_damaged:
        raise InputError(message)
    log.warning("%s It is left out.", message)
