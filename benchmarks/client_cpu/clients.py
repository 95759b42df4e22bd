"""Each client as its makers recommend it: made once, with its default settings. Every method returns the reply's text.

A library is imported only when its client is made, since the peers live in environments of their own and a new process
is timed through this module.
"""

MODEL, KEY = "m", "sk-benchmark"


def messages(prompt):
    return [{"role": "user", "content": prompt}]


class Infermux:
    def __init__(self, url, asynchronous):
        import infermux

        self.engine = infermux.InferClient(MODEL, base_url=url, api_key=KEY)

    def request(self, prompt):
        return self.engine.infer(messages(prompt)).text

    def stream(self, prompt):
        return "".join([chunk.text for chunk in self.engine.stream(messages(prompt))])

    async def request_async(self, prompt):
        return (await self.engine.infer_async(messages(prompt))).text

    async def stream_async(self, prompt):
        return "".join([chunk.text async for chunk in self.engine.stream_async(messages(prompt))])


class Bare:
    """aiohttp and orjson with no checks, types or assembly: the floor.

    It splits what has arrived into events, which costs less than reading aiohttp's body line by line.
    """

    def __init__(self, url, asynchronous):
        import aiohttp
        import orjson

        self.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self.url, self.dumps, self.loads = f"{url}/chat/completions", orjson.dumps, orjson.loads

    def _post(self, prompt, **more):
        body = self.dumps({"model": MODEL, "messages": messages(prompt), **more})
        headers = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
        return self.session.post(self.url, data=body, headers=headers)

    async def request_async(self, prompt):
        async with self._post(prompt) as response:
            return self.loads(await response.read())["choices"][0]["message"]["content"]

    async def stream_async(self, prompt):
        parts, rest, loads = [], b"", self.loads
        async with self._post(prompt, stream=True) as response:
            async for data in response.content.iter_any():
                *events, rest = (rest + data).split(b"\n\n")
                for event in events:
                    if event != b"data: [DONE]" and (choices := loads(event[6:])["choices"]):
                        parts.append(choices[0]["delta"].get("content", ""))
        return "".join(parts)


class _OpenAIShaped:
    """A client whose `create` takes and gives what the openai SDK's does."""

    model = MODEL

    def request(self, prompt):
        return self.create(model=self.model, messages=messages(prompt)).choices[0].message.content

    def stream(self, prompt):
        stream = self.create(model=self.model, messages=messages(prompt), stream=True)
        return "".join([chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices])

    async def request_async(self, prompt):
        return (await self.create(model=self.model, messages=messages(prompt))).choices[0].message.content

    async def stream_async(self, prompt):
        stream = await self.create(model=self.model, messages=messages(prompt), stream=True)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in stream if chunk.choices])


class OpenAIOnHttpx(_OpenAIShaped):
    def __init__(self, url, asynchronous):
        import openai

        client = (openai.AsyncOpenAI if asynchronous else openai.OpenAI)(base_url=url, api_key=KEY)
        self.create = client.chat.completions.create


class OpenAIOnAiohttp(_OpenAIShaped):
    def __init__(self, url, asynchronous):
        import openai

        client = openai.AsyncOpenAI(base_url=url, api_key=KEY, http_client=openai.DefaultAioHttpClient())
        self.create = client.chat.completions.create


class LiteLLM(_OpenAIShaped):
    """Its functions keep their clients in a cache of their own."""

    model = f"openai/{MODEL}"
    PRICES = (
        "input_cost_per_token",
        "output_cost_per_token",
        "cache_read_input_token_cost",
        "cache_creation_input_token_cost",
    )

    def __init__(self, url, asynchronous):
        import functools

        import litellm

        # A model that it has no price for would send every call down a slower path.
        prices = dict.fromkeys(self.PRICES, 1e-6)
        litellm.suppress_debug_info = True
        litellm.register_model({MODEL: {"litellm_provider": "openai", "mode": "chat", **prices}})
        create = litellm.acompletion if asynchronous else litellm.completion
        self.create = functools.partial(create, api_base=url, api_key=KEY)


class AnyLLM(_OpenAIShaped):
    def __init__(self, url, asynchronous):
        import any_llm

        provider = any_llm.AnyLLM.create("openai", api_base=url, api_key=KEY)
        self.create = provider.acompletion if asynchronous else provider.completion
