import pytest

from tests.data.sample_files import load_with_options


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to a file, and returns its path."""

    def write_content(content, name="shop.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def load_text(write_file):
    """Return a function that loads the baskets of a file with the given content."""
    return lambda content, name="shop.csv", **options: load_with_options(write_file(content, name), **options)
