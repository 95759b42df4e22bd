import pytest

from infermux import connect
from infermux.testing import FakeServer
from plugins.gemini.tests.documents import answering
from tests.support.batch_servers.gemini import GeminiServer


@pytest.fixture
def server():
    with FakeServer(answering({"text": "Hi"}), models=None) as server:
        yield server


@pytest.fixture
def engine(server):
    with connect("gemini:gemini-3.5-flash", base_url=server.url, api_key="test-key", max_retries=0) as engine:
        yield engine


@pytest.fixture
def older(engine):
    return engine.with_options(model="gemini-2.5-flash")


@pytest.fixture
def gemini():
    with GeminiServer() as server:
        yield server
