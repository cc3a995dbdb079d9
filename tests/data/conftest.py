import pytest


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text or bytes to a file in `tmp_path`, and returns its path."""

    def write_file(content, name="ratings.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file
