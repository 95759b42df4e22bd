"""infer_iter."""

import asyncio
import itertools
import threading

import pytest

from infermux import BadRequestError, InferClient, infer_iter, infer_iter_async
from infermux.testing import HANG, FakeEngine, Reply
from infermux.testing.replies import last_text
from tests.support.wire import eventually


@pytest.fixture
def engine(server):
    with InferClient(base_url=server.url, model="m", max_retries=0) as engine:
        yield engine


@pytest.fixture
def results(caller, engine):
    """`infer_iter` or its twin, as a plain generator."""

    def stepped(*args, **kwargs):
        iterator = infer_iter_async(engine, *args, **kwargs)
        try:
            while result := caller.run(anext(iterator, None)):
                yield result
        finally:
            caller.run(iterator.aclose())
            caller.wait(0.02)

    return stepped if caller.name == "async" else lambda *args, **kwargs: infer_iter(engine, *args, **kwargs)


def counted(read):
    for number in itertools.count():
        read.append(number)
        yield str(number)


def test_failures_are_results_and_the_order_is_kept(server, results):
    server.script(lambda request: Reply.error(400) if last_text(request) == "bad" else last_text(request))
    given = ["a", "bad", 5, *map(str, range(300))]
    found = list(results(iter(given), {"seed": 1}))
    assert [(result.index, result.request) for result in found] == list(enumerate(given))
    assert [type(result.error) for result in found[1:3]] == [BadRequestError] * 2
    assert all(result.response.text == result.request for result in [found[0], *found[3:]])
    assert server.requests[0].json()["seed"] == 1


def test_input_is_read_only_as_needed(results):
    read = []
    iterator = results(counted(read), concurrency=4, ordered=False)
    assert not read
    assert len(list(itertools.islice(iterator, 50))) == 50
    assert len(read) <= 54
    iterator.close()


def test_slow_row_does_not_stall_the_rest(server, results):
    server.script(lambda request: Reply(HANG) if last_text(request) == "0" else "ok")
    iterator = results(counted([]), concurrency=2, ordered=False)
    assert [result.index for result in itertools.islice(iterator, 400)] == list(range(1, 401))
    iterator.close()
    assert next(request for request in server.requests if last_text(request) == "0").abandoned.wait(5)


def test_in_order_the_rest_runs_ahead_only_so_far(server, results):
    read, ahead = [], []

    def reply(request):
        if last_text(request) == "0":
            eventually(lambda: len(server.requests) >= 256, 30)
            threading.Event().wait(0.2)
            ahead.append(len(read))
        return "ok"

    server.script(reply)
    iterator = results(counted(read), concurrency=4)
    assert next(iterator).index == 0
    iterator.close()
    assert ahead == [256]


def test_input_that_raises_loses_nothing(results):
    def rows():
        yield from "abc"
        raise OSError("gone")

    seen = []
    with pytest.raises(OSError, match="gone"):
        seen.extend(result.response.text for result in results(rows()))
    assert seen == list("abc")


def test_async_input_that_waits_for_the_results(engine):
    async def main():
        queue = asyncio.Queue()
        queue.put_nowait("a")

        async def rows():
            while len(row := await queue.get()) < 4:
                yield row

        seen = []
        async for result in infer_iter_async(engine, rows()):
            seen.append(result.response.text)
            queue.put_nowait(result.response.text + "a")
        return seen, len(asyncio.all_tasks())

    seen, tasks = asyncio.run(main())
    assert (seen, tasks <= 2) == (["a", "aa", "aaa"], True)


def test_one_request_is_not_an_iterable_of_them(engine):
    with pytest.raises(BadRequestError, match="iterable"):
        infer_iter(engine, "text")


def test_the_model_can_be_named():
    (result,) = infer_iter(FakeEngine(), ["a"], model="other")
    assert result.response.model == "other"
