"""Identifies the code of a stage's `compute` function, so that only the same code shares a stage."""

import dis
import hashlib
import inspect
import uuid
from contextlib import suppress
from functools import cached_property, partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, ModuleType

import cloudpickle
import numpy as np

from recbench.contracts.plugin import Plugin
from recbench.data import Interactions, compute_hash

_VARIABLE_LOADS = ("LOAD_DEREF", "LOAD_FAST", "STORE_FAST_LOAD_FAST")


def hash_stage_code(compute: object) -> str:
    """Return a hash of `compute`, of the values that it captures, and of the methods that it calls on them.

    Of a captured object, only the attributes that `compute` reads count. So a subclass shares the stage of
    its base class unless it overrides one of them. An object passed as an argument counts as a whole.
    """
    return compute_hash(_CodeDescriber().describe(compute))


class _CodeDescriber:
    """Converts functions and the values that they capture into structures that `compute_hash` accepts."""

    def __init__(self) -> None:
        # Keyed by id. Referencing the objects prevents the reuse of their ids.
        self._visited: dict[int, object] = {}

    def describe(self, value: object) -> object:
        match value:
            case None | str() | int() | float():
                return value
            case ModuleType():
                return value.__name__
            case Interactions():
                return value.content_hash
            case np.ndarray() if value.dtype.kind in "biuf":
                return value
            case tuple():
                return [self.describe(element) for element in value]
            case partial():
                return self.describe((value.func, value.args, value.keywords))
            case MethodType(__func__=FunctionType() as function):
                return self._describe_function(function, value.__self__)
            case FunctionType():
                return self._describe_function(value)
            case type():
                return _get_qualified_name(value)
        class_name = _get_qualified_name(type(value))
        if not self._visit(value):
            return [class_name, list(self._visited).index(id(value))]
        if type(value) is list:
            return self.describe(tuple(value))
        if type(value) is dict or isinstance(value, Plugin):
            return [class_name, self.describe(tuple((value if type(value) is dict else vars(value)).items()))]
        try:
            return [class_name, hashlib.sha256(cloudpickle.dumps(value)).hexdigest()]
        except Exception:  # such as an open file: its state is unknown, so the stage is not shared
            return uuid.uuid4().hex

    def _visit(self, value: object) -> bool:
        """Return True on the first call with `value`."""
        is_new = id(value) not in self._visited
        self._visited[id(value)] = value
        return is_new

    def _describe_function(self, function: FunctionType, instance: object = None) -> object:
        code = function.__code__
        if not self._visit(function):
            return [_get_qualified_name(function), self.describe(instance)]
        variables = {} if instance is None else dict.fromkeys(code.co_varnames[:1], instance)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the enclosing function has not assigned it yet
                variables[name] = cell.cell_contents
        reads = {
            f"{name}.{attribute}": self._describe_attribute(value, attribute)
            for name, value in variables.items()
            for attribute in sorted(_find_attribute_reads(code, name))
        }
        defaults = self.describe((function.__defaults__, function.__kwdefaults__))
        return [_get_qualified_name(function), _describe_bytecode(code), defaults, reads]

    def _describe_attribute(self, owner: object, attribute: str) -> object:
        """Describe `owner.attribute` without evaluating a property. An empty name means `owner`."""
        if type(owner) is list and attribute == "append":  # a log that `compute` writes to is not an input
            return None
        member = inspect.getattr_static(type(owner), attribute, None)
        if attribute and isinstance(owner, Plugin) and isinstance(member, property | cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            return self.describe(getter and MethodType(getter, owner))
        is_instance = hasattr(owner, "__dict__") and not isinstance(owner, Interactions)
        if attribute and is_instance and not isinstance(member, property | cached_property):
            return self.describe(getattr(owner, attribute, None))
        return self.describe(owner)


def _get_qualified_name(value: object) -> str:
    return f"{getattr(value, '__module__', '')}.{getattr(value, '__qualname__', '')}"


def _describe_bytecode(code: CodeType) -> list[object]:
    constants = [
        _describe_bytecode(constant)
        if isinstance(constant, CodeType)
        else sorted(map(repr, constant))
        if isinstance(constant, frozenset)
        else repr(constant)
        for constant in code.co_consts
    ]
    return [code.co_code.hex(), code.co_names, constants]


def _find_attribute_reads(code: CodeType, variable: str) -> set[str]:
    """Return the attributes that `code` reads from `variable`, and "" if it uses the variable otherwise."""
    attributes = set()
    for instruction, next_instruction in pairwise(dis.get_instructions(code)):
        # A fused instruction names two variables, and leaves the second on top of the stack.
        names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
        if instruction.opname.startswith(_VARIABLE_LOADS) and variable in names:
            if instruction.opname.startswith("LOAD_FAST") and variable in code.co_cellvars + code.co_freevars:
                continue  # loads the cell for a nested function, which is searched below
            reads_attribute = next_instruction.opname == "LOAD_ATTR" and variable not in names[:-1]
            attributes.add(next_instruction.argval if reads_attribute else "")
    for constant in code.co_consts:
        if isinstance(constant, CodeType) and variable in constant.co_freevars:
            attributes |= _find_attribute_reads(constant, variable)
    return attributes
