"""A real server dies in the middle of an answer."""

import pytest

from infermux import ConnectError, IncompleteResponseError, InferRequest, RequestConfig, connect
from tests.live import servers

pytestmark = [pytest.mark.live, pytest.mark.timeout(600, func_only=True)]

COUNTING = InferRequest(prompt="1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11,")


def test_the_text_so_far_is_kept_and_the_engine_recovers(caller, store, gguf):
    seen = []

    def read_and_kill():
        with caller.stream(engine, COUNTING, RequestConfig(temperature=0, max_tokens=900)) as stream:
            for chunk in stream:
                seen.append(chunk.text)
                if len(seen) == 5:
                    server.kill()

    with (
        servers.llama_server(store, gguf) as server,
        connect("llamacpp", base_url=server.url, api_key=servers.LLAMA_KEY, proxy=False) as engine,
    ):
        with pytest.raises(IncompleteResponseError) as caught:
            read_and_kill()
        partial = caught.value.partial
        assert (partial.text, partial.finish_reason) == ("".join(seen), None)
        assert partial.text.startswith(" 12,")

        with pytest.raises(ConnectError, match=str(server.port)):
            caller.infer(engine.with_options(max_retries=0), COUNTING)

        server.start()
        assert caller.infer(engine, COUNTING, RequestConfig(temperature=0, max_tokens=4)).text == " 12,"
