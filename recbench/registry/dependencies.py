"""Collection of the source files and installed packages that a class, function or value depends on."""

import contextlib
import hashlib
import io
import sys
from functools import cache, cached_property
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from recbench.contracts.plugin import Plugin
from recbench.data import compute_hash
from recbench.registry.code_hash import VERSIONED_LIBRARIES, find_outdated_hash
from recbench.registry.discovery import FILE_MODULE_PREFIX
from recbench.registry.imports import ModulePath, find_imports, find_module_file, find_operands

_SITE_DIRECTORY_NAMES = {"site-packages", "dist-packages"}
# The type of a function decorated with functools.cache, which has no public name.
_CachedFunction: Any = type(cache(len))


class DependencyCollector:
    """Accumulates the transitive dependencies of the objects passed to `describe`.

    Attributes:
        sources: The content of every source file, with normalised line endings.
        plugin_names: The names of the plugin classes in every visited module, by file.
        outdated_hashes: The hashes of files that this process loaded, and that have been edited since.
        installed_packages: The locations of imported libraries in site-packages.
        missing_imports: Imported top-level names that are not on `sys.path`.
        strings: The string values in definitions that are described by their members instead of a file.
    """

    def __init__(self) -> None:
        self.sources: dict[Path, bytes] = {}
        self.plugin_names: dict[Path, set[str]] = {}
        self.outdated_hashes: list[str] = []
        self.installed_packages: set[Path] = set()
        self.missing_imports: set[str] = set()
        self.strings: set[str] = set()
        self._visited_ids: set[int] = set()

    def describe(self, obj: object) -> object:
        """Collect the dependencies of `obj`, and return a value that identifies it together with them."""
        obj = getattr(obj, "py_func", obj) if callable(obj) else obj  # unwraps a Numba kernel
        if isinstance(obj, staticmethod | classmethod | property | cached_property):
            attributes = ("__func__", "fget", "func")
            return [self.describe(getattr(obj, name)) for name in attributes if hasattr(obj, name)]
        if isinstance(obj, _CachedFunction):
            return self.describe(obj.__wrapped__)
        if isinstance(obj, CodeType):
            for name in find_operands(obj, "IMPORT_NAME"):
                self._add_import([tuple(name.split("."))])
            return [obj.co_code.hex(), obj.co_names, [self.describe(value) for value in obj.co_consts]]
        if isinstance(obj, ModuleType):
            self._add_module(obj, defines_plugin=False)
            return obj.__name__
        if isinstance(obj, set | frozenset):
            return sorted(compute_hash(self.describe(value)) for value in obj)
        if isinstance(obj, type | FunctionType):
            return self._describe_definition(obj)
        if isinstance(obj, str):
            self.strings.add(obj)
        pickler = _CodeCollectingPickler(stream := io.BytesIO())
        pickler.dump(obj)
        return [hashlib.sha256(stream.getvalue()).hexdigest(), *map(self.describe, pickler.definitions)]

    def _describe_definition(self, definition: type | FunctionType) -> object:
        """Describe a class or function by its name if it is importable, and otherwise by its members."""
        if id(definition) in self._visited_ids:
            return None
        self._visited_ids.add(id(definition))
        module = sys.modules.get(definition.__module__)
        if definition.__module__ != "__main__" and "<locals>" not in definition.__qualname__ and module:
            self._add_module(module, defines_plugin=_is_plugin_class(definition))
            return definition.__qualname__
        if isinstance(definition, type):
            members = {
                name: value for name, value in vars(definition).items() if callable(value) or name[:2] != "__"
            }
        else:
            code, global_values = definition.__code__, definition.__globals__
            global_names = find_operands(code, "LOAD_GLOBAL", "LOAD_NAME") & global_values.keys()
            members = {name: global_values[name] for name in global_names}
            cells = zip(code.co_freevars, definition.__closure__ or (), strict=True)
            members |= {name: cell.cell_contents for name, cell in cells}
            members |= {"(code)": code, "(defaults)": (definition.__defaults__, definition.__kwdefaults__)}
        return {name: self.describe(value) for name, value in sorted(members.items())}

    def _add_module(self, module: ModuleType, *, defines_plugin: bool) -> None:
        """Add a loaded module. One in site-packages counts as source only if its package has plugins."""
        package = module.__name__.partition(".")[0]
        file = Path(getattr(module, "__file__", None) or "")
        if _is_framework(package) or not file.is_file() or file in self.plugin_names:
            return
        if not defines_plugin and _is_library(package, file):
            self._add_import([(package,)])
            return
        self.plugin_names[file] = {name for name, value in vars(module).items() if _is_plugin_class(value)}
        if module.__package__:
            depth = module.__name__.count(".") + (file.name == "__init__.py")
            self._add_file(file, file.parents[depth], package)
        else:
            self._add_file(file, file.parent, None, is_reloaded=package.startswith(FILE_MODULE_PREFIX))
        # A module that importlib loaded appears in no import statement.
        for value in list(vars(module).values()):
            if isinstance(value, ModuleType) and value.__name__.partition(".")[0] != package:
                self._add_module(value, defines_plugin=False)

    def _add_import(self, candidates: list[ModulePath]) -> None:
        """Add those of `candidates` that exist on `sys.path`. They share one top-level package."""
        package, spec = candidates[0][0], None
        if _is_framework(package):
            return
        with contextlib.suppress(ImportError, ValueError):
            spec = find_spec(package)
        if spec is None:
            self.missing_imports.add(package)
            return
        locations = spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else [])
        for location in map(Path, locations):
            if _is_library(package, location):
                self.installed_packages.add(location)
            elif location.is_file():
                self._add_file(location, location.parent, None)
            else:
                # Importing a module also runs the __init__.py of every parent package.
                modules = {parts[:length] for parts in candidates for length in range(1, len(parts) + 1)}
                for file in filter(None, (find_module_file(location.parent, module) for module in modules)):
                    self._add_file(file, location.parent, package)

    def _add_file(self, file: Path, root: Path, package: str | None, *, is_reloaded: bool = False) -> None:
        """Add `file` and everything that it imports.

        Args:
            file: A module's file.
            root: The `sys.path` entry from which it is imported.
            package: Its top-level package, or None for a standalone module.
            is_reloaded: Whether every run loads the file again, so that its code cannot be outdated.
        """
        if file in self.sources:
            return
        source = file.read_bytes().replace(b"\r\n", b"\n")
        if not is_reloaded and (old_hash := find_outdated_hash(file, hashlib.sha256(source).hexdigest())):
            self.outdated_hashes.append(old_hash)
        self.sources[file] = source
        if file.suffix != ".py":
            return
        for candidates in find_imports(source, file.relative_to(root).parts[:-1]):
            local_file = next(filter(None, (find_module_file(root, module) for module in candidates)), None)
            imported_package = candidates[0][0]
            # The siblings of a standalone module count as its source, unless they are libraries or recbench.
            includes_sibling = (
                package is None and imported_package != "recbench" and root.name not in _SITE_DIRECTORY_NAMES
            )
            if local_file and (imported_package == package or includes_sibling):
                self._add_file(local_file, root, package)
            elif imported_package != package:
                self._add_import(candidates)


class _CodeCollectingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles an object's data, and collects its classes, functions and modules in `definitions` instead."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.definitions: list[object] = []

    def persistent_id(self, obj: object) -> int | None:
        if not isinstance(obj, type | FunctionType | ModuleType | _CachedFunction):
            return None
        self.definitions.append(obj)
        return len(self.definitions)


def _is_plugin_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Plugin)


def _is_framework(package: str) -> bool:
    """Return True if `compute_framework_hash` covers `package`."""
    return package == "recbench" or package in sys.stdlib_module_names or package in VERSIONED_LIBRARIES


def _is_library(package: str, location: Path) -> bool:
    """Return True for an installed package that registers no plugins."""
    return bool(_SITE_DIRECTORY_NAMES.intersection(location.parts)) and package not in _get_plugin_packages()


@cache
def _get_plugin_packages() -> set[str]:
    return {entry_point.module.partition(".")[0] for entry_point in entry_points(group="recbench")}
