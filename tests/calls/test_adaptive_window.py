"""The adaptive window against simulated servers, on a simulated clock."""

import dataclasses
import math

import pytest

from tests.support.simulated_servers import Run, Server

SEEDS = range(3)


def runs(server, seconds, **options):
    """Each reaches nine tenths of the capacity, over the last four fifths of the time."""
    done = [Run(dataclasses.replace(server), seconds, seed, **options) for seed in SEEDS]
    assert min(run.settled_share for run in done) >= 0.9
    return done


@pytest.mark.sampled(every=7)
@pytest.mark.parametrize("capacity", [1, 2, 5, 20, 64, 300])
@pytest.mark.parametrize("wait", [None, 5])
def test_limit_on_requests_in_flight(capacity, wait):
    for run in runs(Server(refuses_past=capacity, retry_after=wait), max(200, 4000 / capacity)):
        assert run.refused < 0.02


@pytest.mark.sampled(every=7)
@pytest.mark.parametrize(("rate", "latency"), [(10, 0.02), (10, 0.3), (3, 1), (50, 1), (100, 0.2)])
@pytest.mark.parametrize("burst_seconds", [1, 10])
def test_limit_on_the_rate(rate, latency, burst_seconds):
    for run in runs(Server(latency, rate=rate, burst=rate * burst_seconds), 15_000 / rate):
        assert run.refused < 0.02


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(("rate", "latency"), [(0.6, 5), (2, 3), (20, 0.2), (20, 2)])
@pytest.mark.parametrize("wait", [None, 1])
def test_rate_limit_with_no_burst(rate, latency, wait):
    runs(Server(latency, rate=rate, retry_after=wait), 6000 / rate)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(("rate", "latency"), [(10, 2), (100, 0.2), (100, 2)])
@pytest.mark.parametrize("wait", [None, 1])
def test_fixed_windows(rate, latency, wait):
    runs(Server(latency, rate=rate, burst=0, retry_after=wait), max(200, 6000 / rate))


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("share", [0.02, 0.05, 0.15])
@pytest.mark.parametrize("limit", ["slots", "refuses_past"])
def test_refusals_that_are_not_about_load(share, limit):
    for run in runs(Server(random_refusals=share, **{limit: 60}), 300):
        assert run.refused < 3 * share


@pytest.mark.parametrize("latency", [5, 20])
def test_refusals_that_are_not_about_load_and_ask_for_a_pause(latency):
    runs(Server(latency, slots=64, random_refusals=0.02, retry_after=1), 200 * latency)


def test_server_that_queues_is_not_flooded():
    for run in runs(Server(slots=20), 300):
        assert run.most_in_flight <= 100


@pytest.mark.parametrize("latency", [10, 30, 50])
def test_one_slow_slot_has_no_time_outs(latency):
    for run in runs(Server(latency, slots=1), 1000 * latency):
        assert run.timeouts == 0


def test_a_thousand_slots():
    for run in runs(Server(5, slots=1000), 200):
        assert run.share >= 0.9


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(("slots", "half_speed_at"), [(8, 2), (256, 8), (256, 32), (256, 100)])
def test_continuous_batching(slots, half_speed_at):
    runs(Server(slots=slots, half_speed_at=half_speed_at), 8000 / half_speed_at)


def test_noisy_latency_that_does_not_follow_load():
    runs(Server(refuses_past=100, noise=0.8, changes={50: {"latency": 3}, 100: {"latency": 1}}), 200)


@pytest.mark.parametrize("limit", ["slots", "refuses_past"])
def test_answers_become_ten_times_slower(limit):
    runs(Server(changes={60: {"latency": 10}}, **{limit: 32}), 800)


def test_it_shrinks_when_most_slots_go():
    for run in runs(Server(slots=60, changes={30: {"slots": 6}}), 600):
        assert run.window.places < 60


@pytest.mark.parametrize("slots", [1, 2, 4])
def test_it_grows_when_a_few_slots_become_many(slots):
    for seed in range(12):
        assert Run(Server(slots=slots, changes={300: {"slots": 64}}), 330, seed).window.places >= 64


def test_answers_that_take_many_minutes():
    runs(Server(500, slots=64), 50_000, timeout=math.inf)


def test_a_burst_of_time_outs_counts_once():
    window = Run(Server(slots=50), 30, seed=0).window
    places = window.places
    for number in range(places):
        window.timed_out(100 + number / 100, 60)
    assert window.places == places // 2


def test_it_learns_a_short_time_limit():
    for run in runs(Server(5, slots=4), 3000, timeout=30):
        assert run.timeouts < run.answers / 50


def test_capacity_that_falls_and_comes_back():
    for run in runs(Server(refuses_past=60, changes={20: {"refuses_past": 4}, 50: {"refuses_past": 60}}), 400):
        assert run.refused < 0.02


@pytest.mark.parametrize("limit", ["slots", "refuses_past"])
def test_it_recovers_from_an_outage(limit):
    runs(Server(changes={20: {"random_refusals": 1}, 35: {"random_refusals": 0}}, **{limit: 60}), 90)
