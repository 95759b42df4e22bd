"""examples/chat_service.py, which is also the test of the helpers."""

import json

import openai
import pytest

from examples.chat_service import create_service, from_environment
from infermux import InferClient
from infermux.testing import HANG, Reply
from plugins.serve.tests.serving import HELLO, running
from tests.support.wire import wait_until

ADA = {"authorization": "Bearer ada"}


@pytest.fixture
def site(server, monkeypatch):
    monkeypatch.setenv("CHAT_MODEL", "compatible:real-model")
    monkeypatch.setenv("CHAT_BASE_URL", server.url)
    monkeypatch.setenv("CHAT_TENANTS", json.dumps({"ada": "sk-ada-upstream", "bob": "sk-bob-upstream"}))
    with running(from_environment()) as site:
        yield site


def test_each_tenant_spends_their_own_key(site, server):
    with site.sdk("ada") as ada, site.sdk("bob") as bob, site.sdk("eve") as eve:
        assert ada.chat.completions.create(model="any", messages=HELLO).choices[0].message.content == "hello there"
        chunks = bob.chat.completions.create(model="any", messages=HELLO, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "hello there"
        with pytest.raises(openai.AuthenticationError):
            eve.chat.completions.create(model="any", messages=HELLO)
        with pytest.raises(openai.BadRequestError, match="api_key"):
            ada.chat.completions.create(model="any", messages=HELLO, extra_body={"api_key": "sk-bob-upstream"})
    sent = [(request.headers["authorization"], request.json()["model"]) for request in server.requests]
    assert sent == [("Bearer sk-ada-upstream", "real-model"), ("Bearer sk-bob-upstream", "real-model")]


def test_a_route_of_ones_own_streams_events(site, server):
    server.script("short", Reply.error(401, "sk-ada-upstream is revoked"))
    first, last, done = site.call("/summaries", {"text": "long"}, ADA).events
    assert (first["choices"][0]["delta"]["content"], last["choices"][0]["finish_reason"], done) == (
        "short",
        "stop",
        "[DONE]",
    )
    (failed,) = site.call("/summaries", {"text": "long"}, ADA).events
    assert failed["error"]["code"] == "upstream_refused"
    assert site.call("/summaries", {}, ADA).error["param"] == "text"


@pytest.mark.parametrize(
    ("path", "body"), [("/summaries", {"text": "a"}), ("/v1/chat/completions", {"messages": HELLO})]
)
def test_hanging_up_cancels_the_request(site, server, path, body):
    server.script(Reply(HANG))
    connection = site.send(path, body, ADA)
    wait_until(lambda: server.requests)
    connection.close()
    assert server.requests[0].abandoned.wait(20)


def test_an_empty_key_admits_nobody():
    with pytest.raises(ValueError, match="empty"):
        create_service(InferClient(), {"": "a provider key"})
