import pytest

import pyrobic


@pytest.fixture
def read_text(tmp_path):
    """Write text exactly as given, and read it."""

    def read(text, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return pyrobic.read(path, **options)

    return read
