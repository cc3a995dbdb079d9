import pytest

from recbench.publishing.directory import find_file_differences


@pytest.mark.parametrize(
    ("actual", "description"),
    [
        ("a\nB\nc", "line 2 has 'B', but the records give 'b'"),
        ("a\nc", "line 2 has '', but the records give 'b'"),
        ("a\nb\nc\nd", "line 4 has 'd', but the records give ''"),
        ("a\r\nb\r\nc", None),
    ],
)
def test_find_file_differences_quotes_first_changed_line(tmp_path, actual, description):
    (tmp_path / "page.md").write_bytes(actual.encode())
    assert dict(find_file_differences(tmp_path, {"page.md": "a\nb\nc"})).get("page.md") == description
