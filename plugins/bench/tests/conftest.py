import pytest

from infermux import InferClient


@pytest.fixture
def engine(server):
    server.script("one two three")
    with InferClient("fake", base_url=server.url) as engine:
        yield engine
