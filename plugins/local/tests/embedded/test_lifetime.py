"""Finding and loading a model, and what is left when the engine or the program ends."""

import json
import threading

import pytest

from infermux import ConfigError, IncompleteResponseError, NotFoundError, connect
from infermux.testing import FakeServer, Reply
from tests.support.programs import run_program
from tests.support.wire import eventually

pytestmark = [pytest.mark.live, pytest.mark.timeout(300)]

SHORT = {"max_tokens": 3, "ignore_eos": True}
LONG = {"max_tokens": 4000, "ignore_eos": True}


def test_a_folder_is_a_model(caller, folder, embed):
    with connect(f"transformers:{folder}") as engine:
        [model] = caller.call(engine, "get_model_list").data
        assert (model.id, model.context_length) == (str(folder), 4096)
        assert caller.infer(engine, "hi", SHORT).choices == embed().infer("hi", SHORT).choices


@pytest.mark.parametrize("missing", ["config.json", "model.safetensors", "tokenizer*"])
def test_a_folder_that_lacks_a_file_is_refused_until_it_has_it(folder, missing):
    moved = {path: path.rename(folder.parent / path.name) for path in list(folder.glob(missing))}
    with connect(f"transformers:{folder}") as engine:
        with pytest.raises((NotFoundError, ConfigError), match=str(folder)):
            engine.infer("hi", SHORT)
        for home, path in moved.items():
            path.rename(home)
        assert engine.infer("hi", SHORT).usage.completion_tokens == 3


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_missing_weights_are_not_made_up(folder):
    change_config(folder, num_hidden_layers=3)
    with connect(f"transformers:{folder}") as engine, pytest.raises(ConfigError, match="no weights"):
        engine.infer("hi", SHORT)


def test_a_models_own_code_runs_only_when_asked(folder, monkeypatch):
    ran = folder / "ran"
    (folder / "own.py").write_text(f"open({str(ran)!r}, 'w').close()\nraise ValueError('its own code')\n")
    change_config(folder, model_type="own", auto_map={"AutoConfig": "own.Config"})
    with connect(f"transformers:{folder}") as engine, pytest.raises(ConfigError, match="trust_remote_code=True"):
        engine.infer("hi", SHORT)
    assert not ran.exists()
    monkeypatch.setenv("HF_MODULES_CACHE", str(folder / "modules"))
    source = """
        import sys, infermux
        try:
            infermux.connect(f"transformers:{sys.argv[1]}", trust_remote_code=True).check()
        except infermux.ConfigError as error:
            print(error)
    """
    assert "its own code" in run_program(source, folder, timeout=200)
    assert ran.exists()


def test_a_bad_device_is_named(folder):
    with connect(f"transformers:{folder}", device="abacus") as engine, pytest.raises(ConfigError, match="abacus"):
        engine.infer("hi", SHORT)


def test_a_model_in_training_mode_is_refused(embed, module):
    with pytest.raises(ConfigError, match="eval"):
        embed(module.train()).infer("hi", SHORT)


def test_the_hubs_refusals_are_typed(module, monkeypatch, tmp_path):
    def refuse(request):
        status, code = (403, "GatedRepo") if "gated" in request.path else (404, "RepoNotFound")
        return Reply(status=status, headers={"x-error-code": code, "content-length": "0"})

    source = """
        import infermux, huggingface_hub.constants
        for name in ["nobody/missing", "nobody/gated", "not a name", "nobody/offline"]:
            huggingface_hub.constants.HF_HUB_OFFLINE = "offline" in name
            try:
                infermux.connect(f"transformers:{name}").infer("hi")
            except infermux.InferError as error:
                print(type(error).__name__)
    """
    with FakeServer(refuse, models=None) as hub:
        for name, value in {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        kinds = run_program(source, timeout=200).split()
    assert kinds == ["NotFoundError", "AuthenticationError", "NotFoundError", "ConnectError"]


def test_closing_ends_a_stream_and_every_thread(caller, folder):
    before = set(threading.enumerate())
    engine = connect(f"transformers:{folder}")
    with caller.stream(engine, "hi", LONG) as stream:
        first = next(iter(stream)).text
        caller.call(engine, "close")
        with pytest.raises(IncompleteResponseError) as caught:
            list(stream)
    assert caught.value.partial.text.startswith(first)
    assert eventually(lambda: set(threading.enumerate()) <= before)
    with engine:
        assert caller.infer(engine, "hi", SHORT).finish_reason == "length"


def test_a_program_forks_and_exits_in_mid_stream_without_a_sound(folder):
    source = """
        import os, sys, threading, warnings, infermux, torch
        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)  # Python's, about any process with threads
        torch.set_num_threads(2)
        torch.ones(2000, 2000).exp()  # starts the OpenMP threads that a child lacks
        engine = infermux.connect(f"transformers:{sys.argv[1]}", config={"max_tokens": 5, "ignore_eos": True})
        prompt = "long enough to use several threads " * 40
        expected = engine.infer(prompt).choices
        if (child := os.fork()) == 0:
            sys.exit(engine.infer(prompt).choices != expected)
        print(os.waitpid(child, 0)[1], engine.infer(prompt).choices == expected)
        engine.close()
        print(threading.active_count())
        stream = engine.stream("hi", {"max_tokens": 4000})
        next(iter(stream))
    """
    assert run_program(source, folder, timeout=200) == "0 True\n1"
