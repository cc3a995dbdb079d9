"""Hashes of a plugin's source, and of the modules that it imports."""

import ast
import logging
import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, starmap
from pathlib import Path
from typing import NamedTuple

from recbench.data import compute_hash
from recbench.errors import InputError
from recbench.registry.code_hash import find_outdated_hash, hash_package
from recbench.registry.dependencies import DependencyCollector
from recbench.registry.discovery import get_current_registry
from recbench.registry.imports import changes_sys_path_in_function, parse_source
from recbench.registry.registry import NAME_PATTERN

log = logging.getLogger(__name__)

_REGISTRATION_LINE = re.compile(r"^\s+registry\.add\(\w+\)$")
_QUOTED_NAME = re.compile(rf"""["']({NAME_PATTERN})(?=[:"'])|=\(({NAME_PATTERN})""")


class SourceHashes(NamedTuple):
    """The hashes of a plugin's code, and whether it can create other recommenders.

    Attributes:
        source: Covers the plugin's modules, and the modules outside site-packages that they import.
        installed_packages: Covers the imported packages in site-packages. It differs between installations.
        creates_recommenders: Whether that source refers to `create_recommender`.
    """

    source: str
    installed_packages: str
    creates_recommenders: bool


def hash_source(plugin: type, *values: object) -> SourceHashes:
    """Hash the modules of a class and its bases, and the modules that those import.

    Other plugin classes in those modules count only if the remaining code refers to them. A class defined in
    a script, notebook or function is hashed by its methods' bytecode and the values that they refer to.
    Code that refers to `create_recommender` also depends on the recommenders that its string literals name.

    Args:
        plugin: The class to hash.
        values: Parameter values that may hold further code or data.
    """
    collector = DependencyCollector()
    descriptions = list(filter(None, map(collector.describe, (*plugin.__mro__, *values))))
    texts = list(_strip_unreferenced_plugins(collector.sources, collector.plugin_names, str(descriptions)))
    # A module that only registers plugins names them all, and creates none.
    searched_texts = (
        text for text in texts if "create_recommender" in text or "recbench_register" not in text
    )
    searched_text = " ".join([*searched_texts, str(descriptions), *map(repr, collector.strings)])
    if creates_recommenders := "create_recommender" in searched_text:
        hashed_classes = {value for value in (*plugin.__mro__, *values) if isinstance(value, type)}
        if classes := [cls for cls in _find_named_classes(searched_text) if cls not in hashed_classes]:
            return hash_source(plugin, *values, *classes)
    package_hashes = [
        (package_hash := hash_package(path), find_outdated_hash(path, package_hash))
        for path in sorted(collector.installed_packages)
    ]
    if collector.missing_imports and any(starmap(changes_sys_path_in_function, collector.sources.items())):
        log.warning(
            "%s changes sys.path inside a function, so edits to %s cannot be detected and its trials are not "
            "reused. Change sys.path at the top of the file.",
            plugin.__name__,
            ", ".join(sorted(collector.missing_imports)),
        )
        package_hashes.append((uuid.uuid4().hex, None))
    source_hash = compute_hash(
        descriptions, sorted(map(compute_hash, texts)), sorted(collector.outdated_hashes)
    )
    return SourceHashes(source_hash, compute_hash(package_hashes), creates_recommenders)


def _find_named_classes(text: str) -> Iterator[type]:
    """Yield the classes and base classes of the registered recommenders that `text` names in quotes."""
    names = set(chain(*_QUOTED_NAME.findall(text)))
    for entry in get_current_registry().list_entries("recommender"):
        with suppress(InputError):  # code that cannot be imported has no effect on results
            yield from entry.load().__mro__ if entry.name in names else ()


def _strip_unreferenced_plugins(
    sources: dict[Path, bytes], plugin_names: dict[Path, set[str]], root_text: str
) -> Iterator[str]:
    """Return the text of every file without blank lines, registration calls and unreferenced plugin classes.

    All plugin classes are removed first. A class is restored if its name occurs in `root_text`, in the
    remaining source or in a restored class. So editing one plugin does not change its siblings' hashes.
    """
    lines = {file: [line.decode("latin-1") for line in text.split(b"\n")] for file, text in sources.items()}
    # Keyed by file, class name and index of the first line.
    removed_classes: dict[tuple[Path, str, int], list[str]] = {}
    for file, names in plugin_names.items():
        for node in parse_source(sources[file]).body if names and file.suffix == ".py" else ():
            if isinstance(node, ast.ClassDef) and node.name in names and not node.decorator_list:
                span = slice(node.lineno - 1, node.end_lineno)
                class_lines = removed_classes[file, node.name, span.start] = lines[file][span]
                lines[file][span] = [""] * len(class_lines)
        lines[file] = [_REGISTRATION_LINE.sub("", line) for line in lines[file]]
    identifiers = set(re.findall(r"\w+", " ".join(chain([root_text], *lines.values()))))
    # A non-ASCII name cannot be found in text decoded as Latin-1, so it always counts as referenced.
    while referenced := [key for key in removed_classes if key[1] in identifiers or not key[1].isascii()]:
        for file, name, start in referenced:
            class_lines = removed_classes.pop((file, name, start))
            lines[file][start : start + len(class_lines)] = class_lines
            identifiers.update(re.findall(r"\w+", " ".join(class_lines)))
    return ("\n".join(filter(None, file_lines)) for file_lines in lines.values())
