"""The mapping of a table's columns to their roles, such as user, item, rating and timestamp."""

import re
from collections.abc import Collection, Mapping
from itertools import islice, product
from typing import Any

from recbench.data.preparation.options import ReadOptions
from recbench.data.reading.field_parsing import (
    LABEL_VALUES,
    NA_VALUES,
    SPLIT_VALUES,
    is_number,
    is_timestamp_column,
)
from recbench.data.reading.limits import MAX_COLUMNS
from recbench.data.reading.raw_table import RawTable
from recbench.errors import InputError

ID_ROLES = ("user", "item")
POSITIONAL_ROLES = (*ID_ROLES, "rating", "timestamp")
_ROLES = (*POSITIONAL_ROLES, "event", "label", "split")
_COLUMNS_HINT = (
    "Set --columns USER,ITEM,RATING,TIMESTAMP (in a selector, columns=USER+ITEM+...), each a header name "
    "or a position from 1; write _ for one that is absent."
)
SEQUENCES_HINT = "If each line holds a user and then items in time order, set layout=sequences."
_MATRIX_HINT = (
    "A users x items matrix is not read from text: reshape it to one row per rating (pandas.melt), or save "
    "its ratings as a sparse matrix (scipy.sparse.save_npz)."
)

# The parsed `columns` option. It maps a role to a header name, a zero-based index or `_AUTO_DETECT`.
ColumnSpec = dict[str, str | int]
_AUTO_DETECT = ""

_USER_NOUNS = "user customer reviewer member visitor account client person session"
_ITEM_NOUNS = "item movie product book business song track artist article video game anime recipe venue film"


def _combine_names(nouns: str, suffixes: tuple[str, ...] = ("id", "idx", "", "name")) -> list[str]:
    return [noun + suffix for noun in nouns.split() for suffix in suffixes]


# The normalised header names that are detected automatically, in order of precedence.
_STANDARD_NAMES = {
    "user": [*_combine_names(_USER_NOUNS), "uid"],
    "item": [
        *_combine_names(_ITEM_NOUNS),
        *("iid", "parentasin", "asin", "isbn", "sku"),
        *_combine_names(_ITEM_NOUNS, ("title",)),
    ],
    "rating": [
        *("rating", "ratings", "bookrating", "userrating", "stars", "starrating", "overall", "score", "rate"),
        *("playcount", "plays", "count", "weight", "value", "eventvalue", "eventweight", "eventstrength"),
    ],
    "timestamp": [
        *("timestamp", "ratingtimestamp", "unixreviewtime", "unixtime", "ts", "datetime", "ratedat"),
        *("createdat", "eventtime", "date", "ratingdate", "reviewdate", "time"),
        *("eventtimestamp", "eventdate", "occurredat"),
    ],
    "event": [
        *_combine_names("event action behavior behaviour", ("type", "name", "")),
        *("interactiontype", "activitytype"),
    ],
}
_RATING_WORDS = "rating|stars|overall"
_COUNT_WORDS = (
    "(?<!dis)(?<!ac)count$|weight$|strength|plays|hours|minutes|seconds|duration|playtime|quantity|qty|amount"
    "|freq(uency)?|clicks|views|visits|listens|purchases"
)
_VALUE_WORDS = (
    f"{_RATING_WORDS}|{_COUNT_WORDS}|score|grade|vote|thumb|feedback|preference|relevance|engagement"
    "|confidence|dwell|watchtime|ratio$"
)
# The conventional names for values, such as Hours, my_score and listen_count, but not review_count.
_VALUE_NAME_PATTERN = re.compile(
    "(?!duration$)(my|n|num|total|times|play|listen|watch|view|click|visit|purchase|(item|movie)(?=rating))*"
    f"({_VALUE_WORDS}|played|watched)s?(played|watched|listened|spent|time|forever|value)?"
)
_LABEL_NAMES = "(is|has)?(label|click(ed)?|liked?|purchased?|watched|bought|recommended|converted|thumbsup)"
# Names that have other uses. Each has a role, and the values that must confirm it.
_CONFIRMED_NAMES: dict[str, tuple[str, Collection[str]]] = {
    ".*split.*|set|subset|partition|phase": ("split", set(filter(str.isalpha, SPLIT_VALUES))),
    "xlabel": ("split", SPLIT_VALUES),
    "is(test|train)": ("split", LABEL_VALUES),
    ".*(type|kind)|interaction|activity|operation|btag": ("event", ()),  # see `_has_event_types`
    _LABEL_NAMES: ("label", LABEL_VALUES),
}
_EVENT_TYPE_PATTERN = re.compile(
    "(?<!re)(?<!inter)view|click|cart(?!oon)|purchase|^(pv|buy|order|play|like|fav)$"
)
# Columns that describe the user, the item or the row, and so hold neither ids nor feedback.
_DESCRIPTIVE_PATTERN = re.compile(
    "(year|month|day|week|price|cost|rank|position|category|type|version|comment|review|text)$|split"
    "|^(unnamed.*|row|hour|(user)?age|gender|sex|genres?|zip|fold|lat(itude)?|lon(gitude)?|lng)$"
)


def normalize_name(name: str) -> str:
    """Fold case, and remove punctuation and any RecBole type suffix."""
    return re.sub(r":(token|float)$|[\W_]", "", name.casefold())


def is_standard_name(name: str) -> bool:
    """Return True if a column called `name` is detected as the user, item, rating or timestamp."""
    return any(normalize_name(name) in _STANDARD_NAMES[role] for role in POSITIONAL_ROLES)


def is_additive(name_by_role: Mapping[Any, str]) -> bool:
    """Return True if a table with these columns holds events, counts or weights, and not ratings."""
    rating_name = normalize_name(name_by_role.get("rating", ""))
    has_counts = "event" in name_by_role or bool(re.search(_COUNT_WORDS, rating_name))
    return has_counts and not re.search(_RATING_WORDS, rating_name)


def find_id_columns(names: list[str], role: str, ratings_id_column: str) -> list[int]:
    """Return the indices of the best candidates for the id column of an attribute table.

    Args:
        names: The column names of the attribute table.
        role: "user" or "item".
        ratings_id_column: The name of that role's column in the ratings, which takes precedence.
    """
    standard_names = _STANDARD_NAMES[role]
    tiers = [
        [normalize_name(ratings_id_column)],
        [f"{role}id", role],
        ["id", *(name for name in standard_names if "id" in name[-3:])],
        [name for name in standard_names if not name.endswith("title")],
    ]
    for tier in tiers:
        if matches := [index for index, name in enumerate(names) if name and normalize_name(name) in tier]:
            return matches
    return []


def parse_column_spec(columns: str | None) -> ColumnSpec:
    """Parse a `columns` option, such as "who+what+stars", "2+1+_+3", "rating=Note" or "1+2+event=3".

    If it only assigns names to roles, the other roles are detected. Otherwise they are absent.

    Raises:
        InputError: Unless it names distinct columns that include the user and the item.
    """
    if not columns:
        return dict.fromkeys(_ROLES, _AUTO_DETECT)
    parts = [part.strip() for part in re.split("[+,]", columns)]
    assignments = [re.fullmatch(rf"({'|'.join(_ROLES)})\s*=\s*(.+)", part) for part in parts]
    positional_parts = [part for part, match in zip(parts, assignments, strict=True) if not match]
    part_by_role = dict(zip(POSITIONAL_ROLES, positional_parts, strict=False))
    part_by_role |= {match[1]: match[2] for match in assignments if match}
    for part in part_by_role.values():
        if part.isdecimal() and (len(part) > 20 or int(part) > MAX_COLUMNS):
            raise InputError(
                f"The column position {part[:20]} exceeds the limit of {MAX_COLUMNS:,}. {_COLUMNS_HINT}"
            )
    spec: ColumnSpec = {
        role: int(part) - 1 if part.isdecimal() else part
        for role, part in part_by_role.items()
        if part not in ("", "_")
    }
    has_duplicates = len(set(spec.values())) < len(spec)
    if not positional_parts and not any(isinstance(column, int) for column in spec.values()):
        spec |= {role: _AUTO_DETECT for role in _ROLES if role not in part_by_role}
    if len(parts) > len(part_by_role) or set(ID_ROLES) - spec.keys() or -1 in spec.values() or has_duplicates:
        raise InputError(
            f"columns={columns} must name different columns, with the user and the item. {_COLUMNS_HINT}"
        )
    return spec


def _match_column_names(names: list[str], spec: ColumnSpec) -> dict[str, list[int]]:
    """Return the indices of the columns that match each role, for the roles that have a match."""
    matches = {role: [index] for role, index in spec.items() if isinstance(index, int)}
    normalized_names = [normalize_name(name) for name in names]
    requested_names = {role: name for role, name in spec.items() if isinstance(name, str)}
    for role, requested in sorted(requested_names.items(), key=lambda entry: entry[1] == _AUTO_DETECT):
        taken_names = {normalized_names[index] for index, *_ in matches.values() if index < len(names)}
        standard_names = (name for name in _STANDARD_NAMES.get(role, ()) if name not in taken_names)
        candidates = [normalize_name(requested)] if requested else standard_names
        if best := next((candidate for candidate in candidates if candidate in normalized_names), None):
            matches[role] = [index for index, name in enumerate(normalized_names) if name == best]
    return matches


def is_header(fields: list[str], spec: ColumnSpec) -> bool:
    """Return True if `fields` name the required columns. Unless `spec` has names, none may be a number."""
    if not any(name and isinstance(name, str) for name in spec.values()):
        if any(map(is_number, fields)):
            return False
        spec = dict.fromkeys(ID_ROLES, _AUTO_DETECT)
    return not _list_missing_roles(spec, _match_column_names(fields, spec))


def _list_missing_roles(spec: ColumnSpec, matches: Mapping[str, object]) -> list[str]:
    return [role for role, name in spec.items() if (name or role in ID_ROLES) and role not in matches]


def resolve_roles(table: RawTable, options: ReadOptions) -> dict[str, int]:
    """Return the column index of each role.

    Raises:
        InputError: If a required column is missing or out of range, or a role is ambiguous.
    """
    names, source_name = table.names, table.source.name
    if table.has_fixed_roles:
        return {role: index for index, role in enumerate(names)}
    if names and not any(names) and not options.columns:
        return _assign_roles_by_position(table)
    spec = parse_column_spec(options.columns)
    if options.events:
        spec.setdefault("event", _AUTO_DETECT)
    indices = {}
    for role, (index, *duplicates) in _match_column_names(names, spec).items():
        if duplicates:
            raise InputError(f"{source_name}: two columns are called {names[index]!r}. {_COLUMNS_HINT}")
        indices[role] = index
    if max(indices.values(), default=-1) >= len(names) or len(set(indices.values())) < len(indices):
        raise InputError(f"columns={options.columns} does not fit the {len(names)} columns of {source_name}.")
    if missing_roles := _list_missing_roles(spec, indices):
        indices[missing_roles[0]] = _find_remaining_id_column(table, spec, indices)
    if not any(names) and len(names) > len(POSITIONAL_ROLES):
        sample = table.load_sample(indices["item"])
        if 2 * sum(bool(re.fullmatch(r"-?\d{1,2}[.,]0*[1-9]\d*", text)) for text in sample) > len(sample):
            raise InputError(f"{source_name} has fractions in place of item ids. {_MATRIX_HINT}")
    if _AUTO_DETECT not in spec.values():
        return indices

    indices = _resolve_optional_roles(table, spec, indices, has_events_option=bool(options.events))
    unused = _find_unused_columns(names, indices)
    has_other_values = "rating" in indices and "rating" not in normalize_name(names[indices["rating"]])
    if unused or has_other_values or not all(is_standard_name(names[index]) for index in indices.values()):
        mapping = ", ".join(f"{names[index]} as the {role}" for role, index in indices.items())
        hint = f"; columns not used: {', '.join(unused.values())}" if unused else ""
        table.source.add_note(
            f"read {mapping}{hint}. Set columns=ROLE=NAME to change a role, or ROLE=_ for none."
        )
    return indices


def _find_unused_columns(names: list[str], indices: dict[str, int]) -> dict[int, str]:
    return {index: name for index, name in enumerate(names) if name and index not in indices.values()}


def _has_event_types(table: RawTable, index: int) -> bool:
    """Return True if most values of a column are common event types, such as view and purchase."""
    texts = table.load_sample(index)
    return 2 * sum(bool(_EVENT_TYPE_PATTERN.search(text)) for text in texts) > len(texts)


def _find_remaining_id_column(table: RawTable, spec: ColumnSpec, indices: dict[str, int]) -> int:
    """Return the only column that can hold the ids that have no standard name, or raise InputError."""
    role, *other_roles = _list_missing_roles(spec, indices)
    candidates = _find_unused_columns(table.names, indices)
    # Events are also items, such as concerts.
    if (
        spec.get("event") == _AUTO_DETECT
        and "event" in indices
        and not _has_event_types(table, indices["event"])
    ):
        candidates[indices["event"]] = table.names[indices["event"]]
    if len(candidates) == 1 and not other_roles and not spec[role]:
        ((index, name),) = candidates.items()
        if index not in indices.values() and not _DESCRIPTIVE_PATTERN.search(normalize_name(name)):
            return index
    expected = " and ".join(repr(spec[role]) for role in (role, *other_roles) if spec[role])
    expected = expected or f"standard names for the {' and the '.join([role, *other_roles])}"
    hint = f"Set columns={role}=NAME to one of {list(candidates.values())[:12]}. " if candidates else ""
    raise InputError(
        f"{table.source.name}: found no {expected} in the header {table.names[:12]}. {hint}{_COLUMNS_HINT}"
        + f" {_MATRIX_HINT}" * (len(candidates) > len(POSITIONAL_ROLES))
    )


def _resolve_optional_roles(
    table: RawTable, spec: ColumnSpec, indices: dict[str, int], *, has_events_option: bool
) -> dict[str, int]:
    """Return `indices` with the roles that take both a conventional name and fitting values."""
    open_roles = spec.keys() - indices.keys()
    rating_name = normalize_name(table.names[indices["rating"]]) if "rating" in indices else ""
    # Beside ratings, a label is derived from them or marks something else, such as spam.
    if (rating_name and not re.search(_COUNT_WORDS, rating_name)) or any(
        re.fullmatch(_RATING_WORDS, normalize_name(name)) for name in table.names
    ):
        open_roles.discard("label")
        if "event" in indices and spec["event"] == _AUTO_DETECT and not has_events_option:
            texts = set(table.load_sample(indices["event"]))
            may_be_attribute = texts & NA_VALUES or texts <= LABEL_VALUES.keys()  # an occasion, or a genre
            if may_be_attribute and not _has_event_types(table, indices["event"]):
                del indices["event"]
    unused = _find_unused_columns(table.names, indices)
    for (pattern, (role, values)), (index, name) in product(_CONFIRMED_NAMES.items(), unused.items()):
        if role not in open_roles or not re.fullmatch(pattern, normalize_name(name)):
            continue
        texts = set(table.load_sample(index)) - NA_VALUES
        if _has_event_types(table, index) if role == "event" else texts and texts.issubset(values):
            if indices.setdefault(role, index) != index:
                raise InputError(
                    f"The {role} column of {table.source.name} may be {unused[indices[role]]} or {name}. "
                    f"Set columns={role}={name}, or columns={role}=_ for none."
                )
        elif role == "split":
            table.source.add_note(
                f"{name} is not used as the split. If it holds train, valid and test, or 0, 1 and 2, "
                f"set columns=split={name}."
            )
    if {"rating", "label"} <= open_roles and not indices.keys() & {"event", "label"}:
        indices |= _find_value_column(table, _find_unused_columns(table.names, indices))
    return indices


def _find_value_column(table: RawTable, unused: dict[int, str]) -> dict[str, int]:
    """Take the only unused column of numbers as the rating, if it has a conventional name.

    Raises:
        InputError: If it has binary values or a similar name, so that it may or may not hold the feedback.
    """
    samples = {
        index: texts
        for index, name in unused.items()
        if not re.search(
            f"{_DESCRIPTIVE_PATTERN.pattern}|(id|idx|index|key|code|number)$", normalize_name(name)
        )
        and not is_timestamp_column(texts := table.load_sample(index))
        # A single letter, such as f, is a boolean only under a conventional name.
        and 2 * sum(is_number(text) or (text in LABEL_VALUES and len(text) > 1) for text in texts)
        > len(texts)
    }
    if len(samples) != 1:
        return {}
    ((index, texts),) = samples.items()
    name, values = unused[index], set(texts) - {""}
    is_binary = values <= LABEL_VALUES.keys()
    if _VALUE_NAME_PATTERN.fullmatch(normalize_name(name)) and (not is_binary or values <= {"1", "-1"}):
        return {"rating": index}
    if is_binary or re.search(f"{_VALUE_WORDS}|^label$", normalize_name(name)):
        raise InputError(
            f"{table.source.name}: the role of {name} is ambiguous. If it holds ratings, counts or weights, "
            f"set columns=rating={name}. If only its rows with 1 or true are interactions, set "
            f"columns=label={name}. To ignore it, set columns=label=_."
        )
    table.source.add_note(
        f"{name} is not used. If it holds ratings, counts or weights, set columns=rating={name}."
    )
    return {}


def _assign_roles_by_position(table: RawTable) -> dict[str, int]:
    """Assign roles in the order user, item, rating, timestamp, unless the third column holds timestamps."""
    samples = (table.load_sample(index) for index in range(len(table.names)))
    columns = dict(islice(((index, texts) for index, texts in enumerate(samples) if any(texts)), 5))
    texts, roles, problem = list(columns.values()), list(POSITIONAL_ROLES), ""
    if len(texts) > 2 and is_timestamp_column(texts[2]):
        roles[2:] = ["timestamp", "rating"]
    if len(texts) > len(roles) and set(texts[2]) <= NA_VALUES - {""}:  # the ratings are withheld
        del roles[2:]
    elif not 2 <= len(texts) <= len(roles):
        problem = f"{len(table.names)} columns and no header. {SEQUENCES_HINT} {_MATRIX_HINT}"
    # A fourth column of only 0 and 5 suggests ratings such as 3,5 that were split at the decimal comma.
    elif len(texts) == 4 and (
        is_timestamp_column(texts[3]) if roles[3] == "rating" else {*texts[3]} <= {"0", "5"}
    ):
        problem = (
            f"with no header, {texts[2][0]!r} and {texts[3][0]!r} do not look like a rating and a timestamp. "
            "If they are one number with a decimal comma, write it with a point."
        )
    indices = dict(zip(roles, columns, strict=False))
    first_row = table.load_frame(indices).head(1)
    if problem:
        raise table.source.create_error(first_row.index[0], f"{problem} {_COLUMNS_HINT}")
    user_id, item_id = (str(value).strip()[:40] for value in first_row.iloc[0, :2])
    positions = [str(indices.get(role, -1) + 1 or "_") for role in ("item", "user", "rating", "timestamp")]
    table.source.add_note(
        f"no header, so the columns were read as {', '.join(indices)}, with users such as {user_id!r} and "
        f"items such as {item_id!r}. If the item comes first, set columns={'+'.join(positions).rstrip('+_')}."
    )
    if len(texts) == 2:
        table.source.add_note("if each user's rows are in time order, set ordered=true.")
    return indices
