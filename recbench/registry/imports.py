"""Static analysis of the imports in Python source and bytecode."""

import ast
import dis
import re
from functools import cache
from pathlib import Path
from types import CodeType

# A dotted module name, split at the dots.
type ModulePath = tuple[str, ...]

_SYS_PATH_PATTERN = re.compile(r"\bsys\.path\b|\baddsitedir\b")
_IMPORT_FUNCTIONS = ("import_module", "__import__")


@cache
def parse_source(source: bytes) -> ast.Module:
    """Parse `source`. The tree is cached, so do not modify it."""
    return ast.parse(source)


@cache
def find_imports(source: bytes, package: ModulePath) -> list[list[ModulePath]]:
    """Return the candidate modules of every import in `source`, the most specific first.

    `from a import b` has the candidates `a.b` and `a`. Calls of `import_module` and `__import__` count if
    their argument is a literal. Relative imports are resolved against `package`.
    """
    imports = []
    for node in ast.walk(parse_source(source)):
        if isinstance(node, ast.Import):
            imports += [[tuple(alias.name.split("."))] for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) - node.level + 1] if node.level else ()
            module = parent + tuple(node.module.split(".") if node.module else ())
            imports += [[(*module, alias.name), module] for alias in node.names]
        elif isinstance(node, ast.Call) and _get_called_name(node) in _IMPORT_FUNCTIONS:
            names = [argument.value for argument in node.args[:1] if isinstance(argument, ast.Constant)]
            imports += [[tuple(str(name).split("."))] for name in names]
    return imports


def _get_called_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def find_module_file(root: Path, module: ModulePath) -> Path | None:
    """Return the source file of `module` under the directory `root`, or None if there is none."""
    base = root.joinpath(*module)
    return next((file for file in (base / "__init__.py", Path(f"{base}.py")) if file.is_file()), None)


def find_operands(code: CodeType, *operation_names: str) -> set[str]:
    """Return the operands of the instructions with these names, in `code` and in its nested functions."""
    instructions = dis.get_instructions(code)
    operands = {instruction.argval for instruction in instructions if instruction.opname in operation_names}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            operands |= find_operands(constant, *operation_names)
    return operands


def changes_sys_path_in_function(path: Path, source: bytes) -> bool:
    """Return True if a function in the file refers to `sys.path` or `addsitedir`."""
    if path.suffix != ".py" or not _SYS_PATH_PATTERN.search(source.decode("latin-1")):
        return False
    functions = (node for node in ast.walk(parse_source(source)) if isinstance(node, ast.FunctionDef))
    return any(_SYS_PATH_PATTERN.search(ast.unparse(function)) for function in functions)
