"""The registry of plugins and suites, by kind and name."""

import ast
import inspect
import pkgutil
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from recbench.contracts.plugin import Plugin, get_revision
from recbench.errors import InputError, create_unknown_name_error

PLUGIN_KINDS = ("recommender", "attacker", "intent", "defence", "dataset")
KINDS = (*PLUGIN_KINDS, "suite")
NAME_PATTERN = r"\w[\w.+-]*"


@dataclass(frozen=True)
class Entry:
    """A registered plugin or suite.

    Attributes:
        kind: One of KINDS.
        name: The name in selectors.
        content: The plugin's class or its "module:Class" import path, or the suite's file.
        provider: The distribution or standalone file that registered it.
    """

    kind: str
    name: str
    content: type[Plugin] | str | Path
    provider: str

    @property
    def summary(self) -> str:
        """The first line of the docstring, read without importing a lazily registered plugin."""
        if isinstance(self.content, Path):
            return str(tomllib.loads(self.content.read_text("utf-8")).get("summary", ""))
        text = _read_docstring(self.content) if isinstance(self.content, str) else self.content.__doc__
        return get_summary_line(text)

    @property
    def revision(self) -> int | None:
        """The declared revision. Importing can take seconds, so a literal is read from the source."""
        with suppress(Exception):  # `load` reports the error
            for node in _parse_class(self.content).body if isinstance(self.content, str) else ():
                if match := re.fullmatch(r"revision(: ClassVar\[int\])? = (\d+)", ast.unparse(node)):
                    return int(match[2])
        return get_revision(self.load())

    def load(self) -> type[Plugin]:
        """Return the plugin's class, importing it if necessary.

        Raises:
            InputError: If the import fails, or the class has another kind or name than this entry.
        """
        assert not isinstance(self.content, Path), "a suite has no class"
        if not isinstance(self.content, str):
            return self.content
        try:
            plugin: type[Plugin] = pkgutil.resolve_name(self.content)
        except (Exception, SystemExit) as error:
            raise InputError(f"The {self.kind} {self.name} failed to import: {error!r}") from error
        if (plugin.kind, plugin.name) != (self.kind, self.name):
            raise InputError(
                f"{self.content} is the {plugin.kind} {plugin.name}, but {self.provider} registers it as "
                f"the {self.kind} {self.name}. Use the same kind and name in both."
            )
        return plugin


class Registry:
    """The available plugins, suites and figures. Every `recbench_register` hook receives it.

    Attributes:
        provider: The distribution or file whose hook is running. New entries are attributed to it.
        figures: The "module:function" import path of every figure, by name.
    """

    def __init__(self) -> None:
        self.provider = ""
        self.figures: dict[str, str] = {}
        self._entries: list[Entry] = []

    def add(self, plugin: type[Plugin] | str, *, kind: str = "", name: str = "") -> None:
        """Register a plugin.

        Args:
            plugin: A class, or a "module:Class" import path, which is imported on first use.
            kind: The class's `kind`. Required with an import path, and otherwise ignored.
            name: The class's `name`, likewise.

        Raises:
            InputError: If the kind or name is missing or invalid.
        """
        if not isinstance(plugin, str):
            kind, name = getattr(plugin, "kind", ""), getattr(plugin, "name", "")
        if kind not in PLUGIN_KINDS:
            raise InputError(f"{plugin} must subclass Recommender, Attacker, Intent, Defence or Dataset.")
        self._add_entry(kind, name, plugin)

    def add_suite(self, path: Path) -> None:
        """Register a TOML suite under its file's stem."""
        self._add_entry("suite", Path(path).stem, Path(path))

    def add_figure(self, name: str, import_path: str) -> None:
        """Register a "module:function" that takes finished records and yields matplotlib figures."""
        if not re.fullmatch(NAME_PATTERN, name) or self.figures.setdefault(name, import_path) != import_path:
            raise InputError(
                f"The figure {import_path} needs a unique name of letters, digits and dashes; got {name!r}."
            )

    def _add_entry(self, kind: str, name: str, content: type[Plugin] | str | Path) -> None:
        if not re.fullmatch(NAME_PATTERN, name):
            raise InputError(f'{content} needs a name of letters, digits and dashes: name = "my-{kind}".')
        if not any(entry.content == content and entry.name == name for entry in self._entries):
            self._entries.append(Entry(kind, name, content, self.provider))

    def list_entries(self, kind: str | None = None) -> list[Entry]:
        """Return the entries of `kind`, or all entries, sorted by kind and name."""
        if kind is not None and kind not in KINDS:
            raise create_unknown_name_error("kind", kind, KINDS)
        matches = (entry for entry in self._entries if kind in (None, entry.kind))
        return sorted(matches, key=lambda entry: (KINDS.index(entry.kind), entry.name))

    def list_names(self, kind: str | None = None) -> set[str]:
        """Return the names of the entries of `kind`, or of all entries."""
        return {entry.name for entry in self.list_entries(kind)}

    def get_builtin_names(self) -> set[str]:
        """Return the names of the entries that recbench itself provides."""
        return {entry.name for entry in self._entries if entry.provider == "recbench-adversarial"}

    def find_entry(self, kind: str, name: str) -> Entry:
        """Return the entry with this kind and name. Raise InputError if there is none, or more than one."""
        matches = [entry for entry in self.list_entries(kind) if entry.name == name]
        if not matches:
            raise create_unknown_name_error(kind, name, self.list_names(kind))
        if len(matches) > 1:
            providers = " and ".join(entry.provider for entry in matches)
            raise InputError(f"The {kind} {name!r} is registered by {providers}. Rename one of them.")
        return matches[0]


def _parse_class(import_path: str) -> ast.ClassDef | ast.Module:
    """Return the definition of `module:Class`, or an empty module if the file only imports the class."""
    module, _, name = import_path.partition(":")
    tree = ast.parse(Path(getattr(find_spec(module), "origin", None) or module).read_bytes())
    classes = (node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == name)
    return next(classes, ast.Module([], []))


def _read_docstring(import_path: str) -> str | None:
    try:
        return ast.get_docstring(_parse_class(import_path))
    except Exception as error:  # one broken plugin must not stop the list
        return f"(cannot be read: {error})"


def get_summary_line(docstring: str | None) -> str:
    """Return the first line of `docstring`, or "" for None."""
    return inspect.cleandoc(docstring or "").partition("\n")[0]
