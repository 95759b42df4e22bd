import pytest

from infermux import connect


@pytest.fixture
def engine(server):
    with connect("together:Qwen/Qwen3-8B", base_url=server.url, api_key="test-key") as engine:
        yield engine
