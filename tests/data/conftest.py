import pytest


@pytest.fixture
def saved(tmp_path):
    """The path of a file, or of the folder that holds several."""

    def save(content, name="corpus"):
        for own, data in content.items() if isinstance(content, dict) else [(name, content)]:
            (tmp_path / own).write_bytes(data if isinstance(data, bytes) else data.encode())
        return tmp_path if isinstance(content, dict) else tmp_path / name

    return save
