"""The machinery of contract checks: rules, their binding to a plugin, and assertion helpers."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from recbench.contracts.plugin import Plugin, get_parameter_model
from recbench.errors import InputError, ProtocolError
from recbench.execution.executors import limit_to_one_thread
from recbench.registry.discovery import set_current_plugins
from recbench.registry.registry import Registry
from recbench.registry.selectors import PluginSpec, create_plugin_spec
from recbench.testing.samples import ITEM_COUNT, USER_COUNT

# Takes the PluginSpec, and the keyword argument `registry` if its Rules has `needs_registry`. Raises to fail.
CheckFunction = Callable[..., None]

# Fix hints that several kinds of plugin share.
RANDOMNESS_HINT = "Draw all randomness from context.rng, the seeds of torch and other libraries included."
READ_ONLY_HINT = "Work on a copy: train.matrix.copy(), np.array(values) or torch.tensor(values)."
PICKLING_HINT = "Keep no open files, locks or generators on the plugin, or drop them in __getstate__."
NO_RATINGS_HINT = (
    "Take sizes from train.n_users and train.n_items, and guard divisions by counts that can be 0."
)


class CheckFailed(AssertionError):
    """A plugin failed a check. The message says what went wrong and how to fix it."""


@dataclass(frozen=True)
class PluginUnderTest:
    """A plugin class, the parameters that the user set, and the registry of the other plugins."""

    plugin: type[Plugin]
    overrides: dict[str, Any]
    registry: Registry

    @contextmanager
    def create_spec(self) -> Iterator[PluginSpec[Any]]:
        """Yield the plugin's spec. `example` supplies missing parameters; its files are deleted on exit."""
        set_current_plugins(self.registry)
        with TemporaryDirectory(prefix="recbench-") as directory:
            fields = get_parameter_model(self.plugin).model_fields
            required_keys = {key for key, field in fields.items() if field.is_required()}
            example = self.plugin.example(Path(directory)) if required_keys - self.overrides.keys() else {}
            yield create_plugin_spec(self.plugin, example | self.overrides)


@dataclass(frozen=True)
class Check:
    """One rule, bound to one plugin. `str(check)` is its title."""

    title: str
    fix_hint: str
    function: CheckFunction
    plugin_under_test: PluginUnderTest

    def __call__(self) -> None:
        """Run the check, with the plugin's output redirected to stderr.

        Raises:
            CheckFailed: If the plugin violates the rule or raises. `__cause__` is the original exception.
        """
        __tracebackhide__ = True
        with self.plugin_under_test.create_spec() as spec, limit_to_one_thread(), redirect_stdout(sys.stderr):
            try:
                self.function(spec)
            except (Exception, SystemExit) as error:
                raise CheckFailed(self._format_failure(error)) from error

    def _format_failure(self, error: BaseException) -> str:
        is_recbench_error = isinstance(error, CheckFailed | InputError | ProtocolError)
        message = str(error) if is_recbench_error else f"{type(error).__name__}: {error}"
        notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
        fix_hint = READ_ONLY_HINT if "read-only" in message else self.fix_hint
        if (
            not is_recbench_error
            and self.title == "shapes"
            and self.plugin_under_test.plugin.kind != "dataset"
        ):
            fix_hint += f" If {USER_COUNT} users and {ITEM_COUNT} items are too few for a parameter, "
            fix_hint += "check NAME:key=value."
        return f"{message.rstrip('.')}{notes}. {fix_hint}"

    def __str__(self) -> str:
        return self.title


class _Rule(NamedTuple):
    title: str
    fix_hint: str
    function: CheckFunction
    applies_to: Callable[[Any], bool]


@dataclass
class Rules:
    """The rules for one kind of plugin, in order. The first is a prerequisite of the others."""

    needs_registry: bool = False
    _rules: list[_Rule] = field(default_factory=list)

    def add(
        self, title: str, fix_hint: str, applies_to: Callable[[Any], bool] = lambda plugin: True
    ) -> Callable[[CheckFunction], CheckFunction]:
        """Return a decorator that registers a function as a rule.

        Args:
            title: The rule's name in the output of `recbench check`.
            fix_hint: The sentences to append to a failure's message.
            applies_to: A predicate on the plugin's class.
        """

        def register_rule(function: CheckFunction) -> CheckFunction:
            self._rules.append(_Rule(title, fix_hint, function, applies_to))
            return function

        return register_rule

    def create_checks(self, plugin_under_test: PluginUnderTest) -> list[Check]:
        """Create a check for every rule that applies to the plugin."""
        arguments = {"registry": plugin_under_test.registry} if self.needs_registry else {}
        with plugin_under_test.create_spec() as spec:
            return [
                Check(rule.title, rule.fix_hint, partial(rule.function, **arguments), plugin_under_test)
                for rule in self._rules
                if rule.applies_to(spec.plugin)
            ]


def require(condition: object, message: str) -> None:
    """Raise CheckFailed with `message` unless `condition` is true."""
    if not condition:
        raise CheckFailed(message)


def require_close(actual: Any, expected: Any, message: str) -> None:
    """Raise CheckFailed unless the arrays have equal shapes and values, up to float32 rounding errors."""
    tolerance = 1e-4 * np.abs(expected).max(initial=0)
    has_same_shape = np.shape(actual) == np.shape(expected)
    require(has_same_shape and np.allclose(actual, expected, rtol=0, atol=tolerance), message)


@contextmanager
def annotate_failure(description: str) -> Iterator[None]:
    """Add `description` as a note to any exception raised in the block."""
    try:
        yield
    except Exception as error:
        error.add_note(description)
        raise


def copy_by_pickling[T](value: T) -> T:
    """Return `value` after a pickle round trip, as a worker process would receive it."""
    copy: T = cloudpickle.loads(cloudpickle.dumps(value))
    return copy
