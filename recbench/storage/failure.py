"""The result of a computation that failed or was skipped."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from recbench.errors import InputError, NotApplicableError, ProtocolError


@dataclass(frozen=True)
class Failure:
    """Why a computation has no result. A skip, a worker crash and a timeout have no `traceback`."""

    status: Literal["failed", "skipped"]
    reason: str
    traceback: str | None = None

    @staticmethod
    def capture[**A, T](function: Callable[A, T], *args: A.args, **kwargs: A.kwargs) -> T | Failure:
        """Return the result of calling `function`, or a Failure if it raises or calls `sys.exit`."""
        try:
            return function(*args, **kwargs)
        except KeyboardInterrupt:
            raise
        except NotApplicableError as error:
            return Failure("skipped", str(error))
        except BaseException as error:
            is_user_facing = isinstance(error, InputError | ProtocolError)
            reason = str(error) if is_user_facing else f"{type(error).__name__}: {error}"
            # Surrogates, as in a file name that is not UTF-8, cannot be stored as JSON.
            texts = (
                text.encode(errors="backslashreplace").decode() for text in (reason, traceback.format_exc())
            )
            return Failure("failed", *texts)
