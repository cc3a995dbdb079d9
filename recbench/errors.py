"""The exceptions that recbench raises for invalid input and for protocol violations."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Invalid usage or input. The message names the cause and the remedy; commands exit with status 2."""


class ProtocolError(RuntimeError):
    """A plugin violated its contract, which fails its trial."""


class NotApplicableError(InputError):
    """A combination of plugins turned out not to apply, which skips its trial."""


@contextmanager
def translate_os_errors(action: str, remedy: str) -> Iterator[None]:
    """Convert an OSError into an InputError that names the failed `action`, the cause and the `remedy`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot {action}: {error.strerror}. {remedy}") from None


def create_unknown_name_error(category: str, name: str, valid_names: Iterable[str]) -> InputError:
    """Create the error for a `name` that is not in `valid_names`, suggesting the closest match.

    Args:
        category: What `name` should identify, such as "recommender" or "als parameter".
        name: The name that was not found.
        valid_names: All accepted names. The message lists them.
    """
    names = sorted(valid_names)
    names_by_lowercase = {valid_name.lower(): valid_name for valid_name in names}
    matches = difflib.get_close_matches(name.lower(), names_by_lowercase, n=1)
    suggestion = f" Did you mean {names_by_lowercase[matches[0]]!r}?" if matches else ""
    choices = f"Choose from: {', '.join(names)}." if names else "There are none."
    return InputError(f"Unknown {category} {name!r}.{suggestion} {choices}")
