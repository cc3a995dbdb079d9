"""Protection against CSV injection, in which a spreadsheet evaluates a text field as a formula."""

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return "'" + text if text.lstrip("'").startswith(_FORMULA_PREFIXES) else text


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    return text.removeprefix("'") if text.lstrip("'").startswith(_FORMULA_PREFIXES) else text
