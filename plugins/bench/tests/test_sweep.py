"""The search is given runs with known verdicts, since a real server's would depend on the machine's load."""

import dataclasses
import random

import pytest

from infermux.testing import Reply
from infermux_bench import Concurrency, Limits, Rate, Report, Sweep, bench, cautions, sweep
from plugins.bench.tests.scripts import SHORT, one_run, prompts_sent, together, warned

EASY = Limits(ttft_ms=1e6)


@pytest.fixture
def search(engine):
    measured = dataclasses.replace(one_run(engine, limits=EASY), sweep=True, requests_per_s=2.0, goodput_per_s=2.0)

    def search(verdict):
        runs = []
        while (load := sweep.next_load(Sweep(poisson=True), runs)) is not None:
            assert load.poisson if runs else load == Concurrency(1)
            rate = load.per_second if runs else None
            runs.append(dataclasses.replace(measured, rate=rate, meets_limits=rate is None or verdict(rate)))
        return Report(runs)

    return search


@pytest.mark.parametrize("capacity", [0.2, 1.9, 2, 3, 17, 64, 555])
def test_the_search_closes_in_on_the_capacity(search, capacity):
    [found] = search(lambda rate: rate <= capacity).sweeps
    assert found.highest_rate <= capacity < found.missed_rate <= found.highest_rate * 1.05


@pytest.mark.parametrize(
    ("verdict", "runs", "words"),
    [
        (lambda rate: False, 6, "no rate was shown to meet the limits, down to 0.125 requests/s."),
        (lambda rate: True, 1 + sweep.MOST_STEPS, "No rate was seen to miss."),
        (lambda rate: rate < 10 or None, 5, "at least 8 requests/s"),
    ],
)
def test_a_search_with_no_answer_ends_and_says_so(search, verdict, runs, words):
    report = search(verdict)
    assert len(report.runs) == runs
    assert words in str(report)


@pytest.mark.parametrize(("busy_above", "warns"), [(17, True), (20, False)])
def test_the_finding_says_if_the_client_set_the_limit(search, tmp_path, busy_above, warns):
    report = search(lambda rate: rate <= 17)
    for run in report.runs:
        run.client = dataclasses.replace(run.client, cpu_share=float((run.rate or 0) > busy_above), stalled_share=0)
    report.save(tmp_path / "a.html")
    shown = (str(report).splitlines()[-1], (tmp_path / "a.html").read_text(encoding="utf-8"))
    assert ["bottleneck in the run that missed" in one for one in shown] == [warns] * 2


def test_a_sweep_turns_back_when_the_server_refuses(engine, server):
    server.script(*["fine"] * 6, Reply.error(503))
    report = bench(engine, Sweep(), SHORT, limits=EASY, requests=1)
    rates, [found] = [run.rate for run in report.runs], report.sweeps
    assert rates[0] is None
    assert (found.highest_rate, found.missed_rate) == (rates[5], rates[-1])
    assert rates[5] < rates[-1] < rates[6]
    assert len(set(prompts_sent(server))) == len(rates)


def test_a_sweep_ends_at_once_if_no_request_is_good_alone(engine):
    report = bench(engine, Sweep(), SHORT, limits=Limits(ttft_ms=1e-6), requests=2)
    assert (len(report.runs), report.sweeps[0].highest_rate) == (1, None)


def test_one_burst_does_not_prove_a_rate(engine, server):
    server.script(together(6))
    run = one_run(engine, Rate(1e4), requests=6, limits=EASY)
    assert (run.attainment, run.meets_limits) == (1, None)
    assert warned(run, "Run for longer")


@pytest.mark.parametrize(("growth", "noise", "behind"), [(0.2, 100, True), (0.01, 0, False), (0, 9000, False)])
def test_a_growing_backlog_is_told_from_uneven_answers(engine, growth, noise, behind):
    run, chance = one_run(engine, Rate(1)), random.Random(0)
    run.samples = [
        dataclasses.replace(run.samples[0], start_s=n, latency_ms=500 + 1000 * growth * n + chance.uniform(0, noise))
        for n in range(20)
    ]
    assert cautions.fell_behind(run) is behind
