"""Helpers for the tests of a provider's batch jobs."""


def results(caller, batches, *arguments):
    """`Batches.results` or its twin, as a list."""

    async def gather():
        return [result async for result in batches.results_async(*arguments)]

    return list(batches.results(*arguments)) if caller.name == "sync" else caller.run(gather())


def texts(found):
    return [result.response.text for result in found]


def once(step, reply):
    """For a batch server's `before` or `after`: the reply to the first such step."""
    replies = [reply]
    return lambda seen: replies.pop() if seen == step and replies else None
