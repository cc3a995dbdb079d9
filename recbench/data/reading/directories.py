"""Dataset directories, whose ratings, split and attribute files are identified by name."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from recbench.data.reading.parquet import is_parquet
from recbench.errors import InputError, translate_os_errors

# These patterns are searched for in file names in lower case.
_IGNORED_PATTERN = r"^[.~]|^__macosx$|readme|licen[cs]e|\.(md|pdf|html|py|sh|pl|ipynb|ya?ml|npy|pkl)$"
# These formats often hold metadata or caches, so other data files take precedence unless the name is clear.
_FALLBACK_PATTERN = r"\.(json|npz)$"
_MAIN_FILE_PATTERN = r"^(ratings?|interactions?|events?|reviews?|train)\."
_RATINGS_PATTERN = r"rating|interaction|\.inter\b|^u\.data\b"
_ATTRIBUTE_PATTERNS = {
    "user": r"^users?\.|\.user(\.|$)",
    "item": r"^(items?|movies|products|catalog(ue)?)\.|\.item(\.|$)",
}
_AUXILIARY_PATTERN = "|".join([r"^(labels?|trust|tags|links)\.|^meta_", *_ATTRIBUTE_PATTERNS.values()])
_MAX_LISTED_NAMES = 8


@dataclass(frozen=True)
class DatasetFiles:
    """The files of one dataset.

    Attributes:
        interactions: One file, or a train file and a test file.
        negatives: The file of predefined negatives.
        attributes: The attribute files that were found, under "user" and "item".
        unused: The other data files in the directory.
    """

    interactions: list[Path]
    negatives: Path | None = None
    attributes: dict[str, Path] = field(default_factory=dict)
    unused: list[Path] = field(default_factory=list)


def find_dataset_files(path: Path) -> DatasetFiles:
    """Identify the files of the dataset at `path`, which is a file or a directory.

    Raises:
        InputError: If a directory has neither one train file and one test file, nor one ratings file.
    """
    if not path.is_dir() or is_parquet(path):
        return DatasetFiles([path])
    with translate_os_errors(f"list {path}", "Check its permissions."):
        entries = _exclude_names(_IGNORED_PATTERN, sorted(path.iterdir()))
    if len(entries) == 1 and entries[0].is_dir() and not entries[0].is_symlink():
        return find_dataset_files(entries[0])
    paths = [entry for entry in entries if entry.is_file()]
    if _exclude_names(f"{_FALLBACK_PATTERN}|{_AUXILIARY_PATTERN}", paths):
        preferred = _exclude_names(_FALLBACK_PATTERN, paths)
        has_main_file = _match_names(f"{_RATINGS_PATTERN}|train|{_MAIN_FILE_PATTERN}", preferred)
        paths = preferred if has_main_file or not _match_names(_MAIN_FILE_PATTERN, paths) else paths
    used_paths = _find_split_files(path, paths) or [_find_ratings_file(path, paths)]
    other_paths = [other for other in paths if other not in used_paths]
    attributes = {
        role: matches[0]
        for role, pattern in _ATTRIBUTE_PATTERNS.items()
        if len(matches := _match_names(pattern, other_paths)) == 1
    }
    negatives = used_paths[2] if len(used_paths) > 2 else None
    unused = [other for other in other_paths if other not in attributes.values()]
    return DatasetFiles(used_paths[:2], negatives, attributes, unused)


def _find_split_files(directory: Path, paths: list[Path]) -> list[Path]:
    """Return the train file, the test file and any file of negatives, or [] if train or test is absent."""
    # RecBole's benchmark files are the training, validation and test sets, in that order.
    parts = _match_names(r"\.part\d+\.inter$", paths)
    if [path.suffixes[-2].lower() for path in parts] == [".part1", ".part2", ".part3"]:
        return [parts[0], parts[2]]
    negatives = _match_words("negatives?", paths)
    candidates = [path for path in paths if path not in negatives]
    train, test = _match_words("train(ing|set)?", candidates), _match_words("test(ing|set)?", candidates)
    if not train and not _match_names(_RATINGS_PATTERN, _exclude_names(r"\.(base|test)\b", paths)):
        train = _match_names(r"\.base\b", candidates)  # a MovieLens fold, without the complete ratings
    if not train or not test:
        return []
    negatives = sorted(set(negatives) - set(_match_words("train|val|valid|validation|dev", negatives)))
    if len(train) > 1 or len(test) > 1 or len(negatives) > 1 or train == test:
        names = format_names(sorted({*train, *test, *negatives}))
        raise InputError(
            f"{directory} must hold one train and one test file, not {names}. Move the others out."
        )
    return train + test + negatives


def _find_ratings_file(directory: Path, paths: list[Path]) -> Path:
    candidates = _match_names(_RATINGS_PATTERN, paths) or _exclude_names(_AUXILIARY_PATTERN, paths)
    if len(candidates) > 1 and not _match_names(_RATINGS_PATTERN, paths):
        candidates = _match_words("events?|reviews?", candidates)
    if len(candidates) == 1:
        return candidates[0]
    contents = format_names(paths) or "no data files"
    raise InputError(
        f"Cannot identify the ratings file in {directory}. It holds {contents}. "
        "Pass the path of the file, or of a directory with a train and a test file."
    )


def _match_names(pattern: str, paths: list[Path]) -> list[Path]:
    return [path for path in paths if re.search(pattern, path.name.lower())]


def _exclude_names(pattern: str, paths: list[Path]) -> list[Path]:
    return [path for path in paths if not re.search(pattern, path.name.lower())]


def _match_words(pattern: str, paths: list[Path]) -> list[Path]:
    return _match_names(f"(?<![a-z])(?:{pattern})(?![a-z])", paths)


def format_names(paths: list[Path]) -> str:
    """List the first few file names, and the number of the others."""
    omitted_count = len(paths) - _MAX_LISTED_NAMES
    names = ", ".join(path.name for path in paths[:_MAX_LISTED_NAMES])
    return names + (f" and {omitted_count} more" if omitted_count > 0 else "")
