"""Discovery of the plugins in installed packages and standalone files."""

import hashlib
import logging
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Self

import pluggy

from recbench.errors import InputError
from recbench.registry import hooks
from recbench.registry.registry import Registry

log = logging.getLogger(__name__)

FILE_MODULE_PREFIX = "recbench_file_"


@dataclass(frozen=True)
class PluginFile:
    """A snapshot of a standalone plugin file, so that workers run the same code even if it is edited."""

    path: Path
    source: bytes

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """Read the file at `path`, or raise InputError."""
        try:
            return cls(Path(path).resolve(), Path(path).read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read the plugin file {path}: {error.strerror}.") from None

    def load(self) -> ModuleType:
        """Execute the snapshot as a module, once per process for this path and content."""
        name = FILE_MODULE_PREFIX + hashlib.sha256(bytes(self.path) + self.source).hexdigest()[:16]
        if name not in sys.modules:
            if str(self.path.parent) not in sys.path:
                sys.path.append(str(self.path.parent))  # so that it can import sibling modules
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = str(self.path)
            try:
                exec(compile(self.source, self.path, "exec", dont_inherit=True), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]


PluginFiles = str | Path | Iterable[str | Path | PluginFile]

# What nested selectors can name: a registry, or the files from which to create one on first use.
_current_plugins: Registry | tuple[PluginFile, ...] = ()


def read_plugin_files(paths: PluginFiles) -> tuple[PluginFile, ...]:
    """Return a snapshot of every file. Existing snapshots are passed through."""
    path_list = [paths] if isinstance(paths, str | Path) else paths
    return tuple(path if isinstance(path, PluginFile) else PluginFile.read(path) for path in path_list)


def discover_plugins(files: PluginFiles = ()) -> Registry:
    """Create a registry of the plugins in `files` and in packages with a "recbench" entry point.

    A package or file that raises while it loads is logged as a warning, and does not affect the others. The
    registry becomes the current one.

    Raises:
        InputError: If one of `files` cannot be read.
    """
    registry = _create_registry(read_plugin_files(files))
    set_current_plugins(registry)
    return registry


def set_current_plugins(plugins: Registry | tuple[PluginFile, ...]) -> None:
    """Make `plugins` this process's current registry. Files are loaded only when it is first needed."""
    global _current_plugins
    _current_plugins = plugins


def get_current_registry() -> Registry:
    """Return the registry of the latest command or job, or else that of the installed packages."""
    if isinstance(_current_plugins, Registry):
        return _current_plugins
    return _create_cached_registry(_current_plugins)


def _create_registry(files: tuple[PluginFile, ...]) -> Registry:
    providers: list[tuple[str, Callable[[], object]]] = [
        (entry_point.dist.name if entry_point.dist else entry_point.name, entry_point.load)
        for entry_point in entry_points(group="recbench")
    ]
    providers += [(str(file.path), file.load) for file in files]
    registry = Registry()
    for provider, load_module in providers:
        registry.provider = provider
        # One manager per provider, because a shared hook call would stop at the first exception.
        manager = pluggy.PluginManager("recbench")
        manager.add_hookspecs(hooks)
        try:
            manager.register(load_module())
            if not manager.hook.recbench_register.get_hookimpls():
                raise InputError("it has no function recbench_register marked with @recbench.hookimpl")
            manager.hook.recbench_register(registry=registry)
        except (Exception, SystemExit) as error:
            log.warning("Cannot load plugins from %s: %s: %s", provider, type(error).__name__, error)
    return registry


_create_cached_registry = lru_cache(maxsize=1)(_create_registry)
