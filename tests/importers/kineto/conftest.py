import pytest

from tests.importers.kineto.traces import document
from tests.running import trees_of


@pytest.fixture
def trees(tmp_path):
    def build(data):
        path = tmp_path / "a.pt.trace.json"
        path.write_bytes(document(data) if isinstance(data, list) else data)
        return trees_of(path)

    return build
