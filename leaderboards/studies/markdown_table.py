"""Markdown formatting that the study scripts share."""


def format_markdown_table(rows: list[list], headers: list[str]) -> str:
    """Format `rows` as a Markdown table, without padding."""
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [headers, ["---"] * len(headers), *rows])
