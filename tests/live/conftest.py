"""Each provider under test, with a model behind it.

llama.cpp and Ollama are started from `llama-server` and `ollama` on PATH. vLLM is not started: give its address in
INFERMUX_TEST_VLLM_URL, and its key, if it has one, in INFERMUX_TEST_VLLM_KEY. It must serve the same small model, with
a context of at most 8,192 tokens and the flags `--enable-auto-tool-choice --tool-call-parser hermes
--trust-request-chat-template`, and no reasoning parser.
Its embeddings are tested if INFERMUX_TEST_VLLM_EMBED_URL is a server of MiniLM.
"""

import contextlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from infermux import InferEngine, connect
from tests.live import models, servers
from tests.support.callers import SyncCaller

_VLLM_URL = os.environ.get("INFERMUX_TEST_VLLM_URL")
_VLLM_KEY = os.environ.get("INFERMUX_TEST_VLLM_KEY")
_VLLM_EMBED_URL = os.environ.get("INFERMUX_TEST_VLLM_EMBED_URL")
_PROVIDERS = ["llamacpp", "ollama", "transformers"]
_TEMPLATE = Path(__file__).parent / "templates" / "chat.jinja"


@dataclass
class Provider:
    engine: InferEngine
    has_key: bool = False
    answers_to_any_model: bool = False
    unknown_model: str = "no-such-model"


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    yield folder
    shutil.rmtree(folder / "models", ignore_errors=True)  # half a gigabyte, and pytest keeps old folders


@pytest.fixture(scope="session")
def gguf(store):
    return servers.import_model(store)


@contextlib.contextmanager
def llama_provider(store, gguf, *flags):
    with (
        servers.llama_server(store, gguf, *flags) as server,
        connect("llamacpp", base_url=server.url, api_key=servers.LLAMA_KEY, proxy=False) as engine,
    ):
        yield Provider(engine, has_key=True, answers_to_any_model=True)


@pytest.fixture(scope="session")
def llamacpp(store, gguf):
    with llama_provider(store, gguf) as provider:
        yield provider


@pytest.fixture(scope="session")
def exact_llamacpp(store):
    """With the weights, the tokenizer and the chat template of the embedded model."""
    with llama_provider(store, models.exact_gguf(servers.HUB_MODEL)) as provider:
        yield provider


@pytest.fixture(scope="session")
def ollama(store, gguf):
    with (
        servers.ollama_server(store) as server,
        connect(f"ollama:{servers.SERVED_MODEL}", base_url=server.url, proxy=False) as engine,
    ):
        yield Provider(engine)


@pytest.fixture(scope="session")
def transformers(tmp_path_factory):
    # Like the servers, one thread: several spin while they wait for each other on a busy machine.
    servers.package("torch").set_num_threads(1)
    servers.package("transformers")
    with connect(f"transformers:{servers.HUB_MODEL}") as engine:
        # A folder, so that the hub is not asked.
        yield Provider(engine, unknown_model=str(tmp_path_factory.getbasetemp() / "no-such-model"))


@pytest.fixture(scope="session")
def vllm():
    with connect("vllm", base_url=_VLLM_URL, api_key=_VLLM_KEY, trust_grammar=True) as engine:
        yield Provider(engine, has_key=bool(_VLLM_KEY))


@pytest.fixture(scope="session", params=[*_PROVIDERS, *(["vllm"] if _VLLM_URL else [])])
def provider(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def engine(provider):
    return provider.engine


@pytest.fixture(scope="session")
def second_ollama(tmp_path_factory):
    """For further models, so that the first still has only one."""
    folder = tmp_path_factory.mktemp("ollama")
    with servers.ollama_server(folder) as server:
        yield server
    shutil.rmtree(folder / "models", ignore_errors=True)


@pytest.fixture(scope="session")
def tooled(request, provider, store):
    """The provider's model behind a chat template that has a place for tools and reasoning."""
    name = provider.engine.name
    if name == "llamacpp":
        with llama_provider(store, models.exact_gguf(servers.HUB_MODEL), "--chat-template-file", _TEMPLATE) as served:
            yield served.engine
        return
    if name == "ollama":
        server, template = request.getfixturevalue("second_ollama"), _TEMPLATE.with_suffix(".gotmpl").read_text()
        servers.create_model(
            server, "tooled", f'FROM {models.exact_gguf(servers.HUB_MODEL)}\nTEMPLATE """{template}"""'
        )
        engine = connect("ollama:tooled", base_url=server.url, num_ctx=servers.CONTEXT, proxy=False)
    elif name == "vllm":
        extras = {"extra_body": {"chat_template": _TEMPLATE.read_text()}}
        engine = connect("vllm", base_url=_VLLM_URL, api_key=_VLLM_KEY, endpoints={"chat": extras, "tokens": extras})
    else:
        engine = connect(f"transformers:{servers.HUB_MODEL}", chat_template=_TEMPLATE.read_text())
    with engine:
        yield engine


@pytest.fixture(scope="session", params=[*_PROVIDERS, *(["vllm"] if _VLLM_EMBED_URL else [])])
def embedder(request, store):
    """An engine with MiniLM."""
    if request.param == "llamacpp":
        with llama_provider(store, models.exact_gguf(models.EMBEDDER), "--embeddings") as served:
            yield served.engine
        return
    if request.param == "ollama":
        server = request.getfixturevalue("second_ollama")
        servers.create_model(server, "mini", f"FROM {models.exact_gguf(models.EMBEDDER)}")
        engine = connect("ollama:mini", base_url=server.url, proxy=False)
    elif request.param == "vllm":
        engine = connect("vllm", base_url=_VLLM_EMBED_URL, api_key=_VLLM_KEY)
    else:
        engine = request.getfixturevalue("transformers").engine.with_options(model=models.EMBEDDER)
    with engine:
        yield engine


@pytest.fixture(params=["infer", "streamed"])
def ask(request):
    """Only the sync ways, since a real model is slow."""
    return getattr(SyncCaller(), request.param)
