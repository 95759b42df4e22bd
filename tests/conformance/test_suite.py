"""The suite itself: a sound engine passes every check, and each check fails for an engine with the matching flaw."""

import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import SkipTest

import pytest

from infermux import (
    ConfigError,
    InferClient,
)
from infermux.testing import ConformanceSuite, FakeEngine, FakeServer
from infermux.testing.conformance.effects import CHECKS
from tests.conformance.flawed_codecs import FLAWED_CODECS, DropsTheSystemMessage, DropsWhatIsFalse, HardCodesTheModel
from tests.conformance.flawed_engines import FLAWED, WillNotStop
from tests.conformance.toy_engine import KEY, Toy, draws
from tests.support.programs import run_program


def run(check, engine, faulty=None):
    """One check by its name: a method's without `test_`, or a capability's."""
    suite = ConformanceSuite()
    if check in CHECKS:
        return suite.test_honours(engine, check)
    method = getattr(suite, f"test_{check}")
    if check in ("cut_streams", "rate_limits", "error_bodies"):
        return method(engine, SimpleNamespace(getfixturevalue=lambda _: faulty))
    return method(engine)


def passes(check, engine, faulty=None):
    try:
        run(check, engine, faulty)
    except SkipTest as reason:
        pytest.fail(f"it was skipped: {reason}")


def assert_fails(check, engine, words, faulty=None):
    with engine, pytest.raises((AssertionError, SkipTest)) as caught:
        run(check, engine, faulty)
    problem, _, remedy = str(caught.value).partition("\nTo mend it: ")
    assert caught.type is AssertionError, f"it was skipped: {caught.value}"
    assert words in problem
    assert len(remedy) > 15
    assert KEY not in str(caught.value)


METHODS = [name.removeprefix("test_") for name in vars(ConformanceSuite) if name.startswith("test_")]
ALL_CHECKS = {*METHODS, *CHECKS} - {"honours"}
ON_THE_WIRE = ["settings_are_sent", "messages_are_sent", "model_is_sent"]


@pytest.mark.parametrize("check", sorted(ALL_CHECKS - set(ON_THE_WIRE)))
def test_a_sound_engine_passes_and_is_not_skipped(check):
    passes(check, Toy(), lambda fault: Toy(fault=fault))


@pytest.mark.parametrize(("kind", "check", "words"), FLAWED)
def test_a_flawed_generator_fails(kind, check, words, monkeypatch):
    monkeypatch.setenv("TOY_API_KEY", f"{KEY}-from-the-environment")
    assert_fails(check, kind(timeout=0.5 if kind is WillNotStop else None), words)


IGNORABLE = sorted(set(CHECKS) - {"tools", "images", "completions", "embeddings", "count_tokens"})


@pytest.mark.parametrize("setting", IGNORABLE)
def test_an_ignored_setting_fails(setting):
    assert_fails(setting, Toy(ignores=setting), f"{setting} is declared yes, but")


@pytest.mark.parametrize(
    ("check", "reply", "words"),
    [
        ("cut_streams", ["half an ans"], "the answer 'half an ans'"),
        ("rate_limits", lambda call: 1 / 0, "ZeroDivisionError"),
        ("error_bodies", lambda call: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_generator_that_hides_a_fault_fails(check, reply, words):
    assert_fails(check, Toy(), words, faulty=lambda _: FakeEngine(reply))


@pytest.mark.parametrize(("codec", "check", "words"), FLAWED_CODECS)
def test_a_flawed_codec_fails(codec, check, words, server):
    kind = type("Host", (InferClient,), {"codec": codec()})
    assert_fails(check, kind("fake", base_url=server.url, api_key=KEY), words)


def test_every_check_is_shown_to_fail():
    shown = {param.values[1] for param in [*FLAWED, *FLAWED_CODECS]}
    assert shown | set(IGNORABLE) == ALL_CHECKS


# What is no flaw


def test_a_model_that_varies_is_not_blamed():
    engine = FakeEngine(lambda call: f"answer {next(draws)}")
    with pytest.raises(SkipTest, match="vary"):
        run("streamed_equals_unstreamed", engine)
    run("threads", engine)


def test_a_clear_refusal_to_be_pickled_is_no_failure():
    class Live(Toy):
        def __getstate__(self):
            raise ConfigError("a live model cannot be pickled. Make one in each process.")

    with pytest.raises(SkipTest, match="Make one in each process"):
        run("pickling", Live())


@pytest.mark.parametrize("check", [*ON_THE_WIRE, "error_bodies"])
def test_a_sound_codec_passes_without_a_request_to_the_provider(check, server):
    with InferClient("fake", base_url=server.url, config={"temperature": 0, "seed": 0}) as engine:
        passes(check, engine)
    assert not server.requests


def test_what_is_refused_is_not_lost(server):
    class Narrow(InferClient):
        codec = type("Lossy", (DropsTheSystemMessage, HardCodesTheModel, DropsWhatIsFalse), {})()
        roles = InferClient.roles - {"system", "developer"}

        def unsupported(self, call):
            reasons = {name: "0 is not taken" for name in ("temperature", "seed") if call.settings.get(name) == 0}
            return reasons | ({} if call.model == "fake" else {"model": "this address serves only fake"})

    with Narrow("fake", base_url=server.url) as engine:
        for check in ON_THE_WIRE:
            passes(check, engine)


def test_bodies_that_always_differ_are_not_taken_for_a_pass(server):
    class Numbered(HardCodesTheModel):
        def body(self, call):
            return super().body(call) | {"id": next(draws)}

    kind = type("Host", (InferClient,), {"codec": Numbered()})
    with kind("fake", base_url=server.url) as engine, pytest.raises(SkipTest, match="cannot be compared"):
        run("model_is_sent", engine)


def test_the_relay_asks_the_provider_once_each_way_and_by_the_engines_own_route(monkeypatch):
    with FakeServer() as proxy, FakeServer() as origin:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        with InferClient("fake", base_url=origin.url) as engine:
            run("cut_streams", engine)
    assert [request.path for request in proxy.requests] == [f"{origin.url}/v1/chat/completions"] * 2


def test_a_provider_that_is_down_is_named():
    with FakeServer() as server:
        engine = InferClient("fake", base_url=server.url)
    assert_fails("cut_streams", engine, "ConnectError")


def test_it_is_imported_without_pytest():
    source = (
        "import sys; sys.modules['pytest'] = None; from infermux.testing import *; print(ConformanceSuite.__name__)"
    )
    assert run_program(source) == "ConformanceSuite"


def test_pytest_runs_it_with_no_plugin_and_finds_a_modules_fixtures(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import pytest\n"
        "from infermux import RateLimitError\n"
        "from infermux.testing import ConformanceSuite, FakeEngine\n"
        "engine = pytest.fixture(name='engine')(lambda: FakeEngine())\n"
        "@pytest.fixture\n"
        "def faulty(): return {'rate_limit': FakeEngine(RateLimitError('wait')), 'cut': FakeEngine('half')}.get\n"
        "class TestMine(ConformanceSuite): pass\n"
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-k", "cut_streams or rate_limits or error_bodies"],
        cwd=tmp_path,
        env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert "1 failed, 1 passed, 1 skipped" in done.stdout
    assert "To mend it: Notice it in `generate`" in done.stdout
