"""Datasets that are tables of ratings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from recbench.contracts.dataset import Dataset
from recbench.data import Loaded

_READ_OPTIONS = (
    *("columns", "date_format", "scale", "ordered", "skip_incomplete", "missing_rating"),
    *("events", "repeats", "cap", "log_scale"),
)


def _format_events(value: Any) -> Any:
    """Convert a list of event types, or a mapping of types to weights, to the text of a selector."""
    if isinstance(value, Mapping):
        value = [f"{name}={weight}" for name, weight in value.items()]
    if isinstance(value, list | tuple):
        value = "+".join(map(str, value))
    return value.replace(",", "+") if isinstance(value, str) else value


class Tabular(Dataset):
    """The base of datasets that read a table, from a file or from memory. It adds the reader's options."""

    columns: Annotated[
        Annotated[str, AfterValidator(lambda text: text.replace(",", "+"))] | None,
        Field(description="USER+ITEM+RATING+TIMESTAMP as header names or positions from 1, or ROLE=NAME"),
    ] = None
    date_format: Annotated[
        str | None, Field(description="a strptime pattern for dates that are ambiguous: %d/%m/%Y")
    ] = None
    scale: Annotated[
        str | None, Field(description="LOW..HIGH or LOW..HIGH/STEP; read from the ratings if not set")
    ] = None
    ordered: Annotated[bool, Field(description="each user's rows are in time order")] = False
    skip_incomplete: Annotated[bool, Field(description="drop the rows that have a missing field")] = False
    missing_rating: Annotated[
        float | None, Field(description="the rating that means not rated; its rows are dropped")
    ] = None
    events: Annotated[
        str | None,
        BeforeValidator(_format_events),
        Field(description="the event types to keep, with optional weights: purchase=5+view"),
    ] = None
    repeats: Annotated[
        Literal["auto", "latest", "sum", "max", "mean"],
        Field(description="combines a pair's rows; auto: sum for events, counts and weights, else latest"),
    ] = "auto"
    cap: Annotated[float | None, Field(gt=0, description="upper limit of a pair's combined value")] = None
    log_scale: Annotated[bool, Field(description="replace each capped value with log(1 + value)")] = False

    @classmethod
    def is_publishable(cls, parameter: str, value: str) -> bool:
        return parameter in _READ_OPTIONS or super().is_publishable(parameter, value)

    def get_read_options(self) -> dict[str, Any]:
        """Return the options as keyword arguments for the functions of `recbench.data.reading`."""
        return {name: getattr(self, name) for name in _READ_OPTIONS}


@dataclass(frozen=True, eq=False, repr=False)
class _IdentityWrapper:
    """Wraps a parameter's value, so that it is compared by identity and its content is never printed."""

    content: Any

    def __repr__(self) -> str:
        return f"<table at {id(self.content):#x}>"


_WrappedTable = Annotated[
    Any,
    BeforeValidator(
        lambda value: value if isinstance(value, _IdentityWrapper | None) else _IdentityWrapper(value)
    ),
]


class Table(Tabular):
    """A DataFrame with a row for each rating or event, or a SciPy sparse matrix of users x items.

    Pass it as `data`, as in `Table(data=frame, k_core=5)`. The other parameters are those of a data file,
    except for `layout` and the parameters of file formats.
    """

    name = "table"

    data: _WrappedTable
    user_attributes: _WrappedTable = None
    item_attributes: _WrappedTable = None

    def load(self) -> Loaded:
        from recbench.data.reading import read_table

        data, users, items = (
            wrapper and wrapper.content for wrapper in (self.data, self.user_attributes, self.item_attributes)
        )
        return read_table(data, user_attributes=users, item_attributes=items, **self.get_read_options())
