import contextlib
import dataclasses
import os
import signal
import sqlite3
import subprocess
import sys

import pytest

import infermux
from infermux import BadRequestError, ConfigError, InferError, NotFoundError, RateLimitError, UnsupportedError
from infermux.testing import DROP, FakeEngine, Reply
from tests.support.batch_servers.base import KEY

ROWS = list("abcde")
ANSWERS = [f"re: {row}" for row in ROWS]
ONE = pytest.mark.parametrize("provider", ["openai"], indirect=True)
PRICE = {"input": 1e6, "output": 2e6, "batch_factor": 0.5}


def once(action):
    """For `on_end`: only the first job is changed."""
    return lambda job: action(job) if job.number == 1 else None


def time_passes(provider):
    """For `before`: jobs also end while they are only listed."""

    def before(step):
        for job in provider.jobs if step == "list" else ():
            provider.look(job)

    return before


def test_the_same_output_as_online_at_the_batch_price(job, provider):
    online = job(ROWS, batch=False, price=PRICE, output=job.folder / "online.jsonl").records()
    job.limits = {"most_requests": 2}
    summary = job(ROWS, price=PRICE)
    assert (job.outcomes, [len(one.lines) for one in provider.jobs], summary.cost) == (ANSWERS, [2, 2, 1], 50)
    for one, other in zip(online, summary.records(), strict=True):
        assert {**one, "mode": "batch", "latency": None, "cost": one["cost"] / 2} == other
    assert (job(ROWS).resumed, len(provider.jobs)) == (5, 3)
    assert sorted(os.listdir(job.folder)) == [
        f"{name}.jsonl{end}" for name in ("online", "out") for end in ("", ".journal")
    ]
    assert KEY.encode() not in (job.folder / "out.jsonl.journal").read_bytes()


def test_a_split_by_bytes_and_a_row_too_large_for_any_batch(job, provider):
    job.limits = {"most_bytes": 1500}
    summary = job(["x" * 700, "y" * 700, "z" * 1500])
    assert (len(provider.jobs), job.outcomes[2]) == (2, "BadRequestError")
    assert summary.notes[0].startswith("Row 3 cannot go in a batch")


def test_result_order(job, provider):
    def muddle(ended):
        a, _, c = sorted(ended.results, key=lambda result: result.id)
        ended.results = [c, a, dataclasses.replace(a), dataclasses.replace(a, id="z")]

    provider.on_end = once(muddle)
    notes = " ".join(job(list("abc")).notes)
    assert (job.outcomes, provider.batched) == (ANSWERS[:3], list("abcb"))
    for report in ("missing the results of 1", "1 doubled results, which are not used: row 1", "1 unknown results"):
        assert report in notes


def test_partial_batch_that_expired(job, provider):
    provider.looks_until_done = None
    assert job(list("abc"), wait=False).waiting == 3
    provider.end(provider.jobs[0], "expired", finished=2)
    provider.looks_until_done = 1
    job(list("abc"))
    assert job.outcomes == ANSWERS[:3]
    assert provider.batched[3:] == list("c" if provider.keeps_partial_results else "abc")


def test_only_what_is_retryable_is_sent_again(job, provider):
    provider.answer = lambda prompt: (400, "malformed") if prompt == "a" else (500, "busy")
    job(list("ab"), {"max_retries": 1})
    assert (job.outcomes, provider.batched) == (["BadRequestError", "ServerError"], list("abb"))
    assert "malformed" in job.lines[0]["error"]["message"]
    provider.answer = lambda prompt: "fine"
    job(list("ab"))
    assert (job.outcomes, provider.batched[3:]) == (["BadRequestError", "fine"], ["b"])


def test_finishing_online_on_request(job, provider):
    provider.answer = lambda prompt: (500, "busy") if prompt == "b" and not provider.online else prompt
    job(list("ab"), finish_online=True)
    assert ([line["mode"] for line in job.lines], provider.batched, provider.online) == (
        ["batch", "online"],
        ["a", "b"],
        ["b"],
    )


def test_constraints_are_checked_as_online(job, provider):
    provider.answer = lambda prompt: '{"answer": "yes"}' if prompt == "a" else "maybe"
    schema = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}
    job(list("ab"), config={"schema": schema})
    assert (job.lines[0]["parsed"], job.outcomes[1], job.lines[1]["text"]) == (
        {"answer": "yes"},
        "OutputError",
        "maybe",
    )
    assert len(provider.jobs) == 1


@pytest.mark.sampled(every=4)
def test_no_wait_submits_and_the_same_call_collects(job, provider):
    provider.looks_until_done = None
    for _ in range(2):
        summary = job(ROWS, wait=False)
        assert (summary.waiting, len(summary.batches), len(provider.jobs), job.output.exists()) == (5, 1, 1, False)
    provider.end(provider.jobs[0])
    assert (job(ROWS, wait=False).succeeded, job.outcomes) == (5, ANSWERS)


def test_online_then_batch_and_the_reverse(job, provider):
    job(ROWS[:1], batch=False)
    provider.looks_until_done = None
    job(ROWS[:3], wait=False)
    summary = job(ROWS, batch=False)
    assert (summary.waiting, sorted(provider.online), job.outcomes[1:3]) == (2, list("ade"), ["NotSent"] * 2)
    provider.end(provider.jobs[0])
    job(ROWS, batch=False)
    assert (job.outcomes, [line["mode"][0] for line in job.lines]) == (ANSWERS, list("obboo"))


@ONE
def test_results_outlast_a_change_of_the_input(job, provider):
    provider.looks_until_done = None
    job(["a", "b"], wait=False)
    provider.looks_until_done = 1
    job(["c"])
    job(["b", "a"])
    assert (job.outcomes, provider.batched) == (["re: b", "re: a"], list("abc"))


@pytest.mark.sampled(every=4)
def test_a_full_queue_is_waited_out(job, provider):
    job.limits, provider.most_running, provider.looks_until_done = {"most_requests": 2}, 1, 3
    notes = job(ROWS, {"max_retries": 0}).notes
    assert (job.outcomes, sorted(provider.batched)) == (ANSWERS, ROWS)
    assert any("queue is full" in note for note in notes)


@ONE
def test_a_job_that_fails_validation_names_the_users_row(job, provider):
    def refuse(ended):
        ended.state, ended.problem, ended.results = "failed", ("bad role", 2), []

    job(["first"])
    provider.on_end = lambda ended: refuse(ended) if ended.number == 2 else None
    notes = " ".join(job(["first", *"abc"]).notes)
    assert (job.outcomes[1:], "row 3: bad role" in notes) == (["re: a", "BadRequestError", "re: c"], True)


@pytest.mark.parametrize("provider", ["openai", "together", "gemini"], indirect=True)
def test_a_job_that_fails_as_a_whole_stops_the_run(job, provider):
    def refuse(ended):
        ended.state, ended.problem, ended.results = "failed", ("no such model", None), []

    provider.on_end = refuse
    with pytest.raises(BadRequestError, match="no such model"):
        job(ROWS)
    assert len(provider.jobs) == 1


def test_an_unknown_status_and_a_failed_look_are_waited_out(job, provider):
    def before(step):
        if step == "get":
            looks.append(step)
            provider.jobs[0].state = "pondering" if len(looks) < 4 else "running"
            return Reply.error(503) if len(looks) == 2 else None
        return None

    looks, provider.before = [], before
    job(ROWS, {"max_retries": 0})
    assert (job.outcomes, len(looks)) == (ANSWERS, 4)


@ONE
def test_a_batch_that_is_cancelled_during_the_wait_is_not_sent_again(job, provider):
    provider.before = lambda step: provider.cancel(provider.jobs[0]) if step == "get" else None
    with pytest.raises(InferError, match="cancelled"):
        job(ROWS)
    assert (job.outcomes[:2], len(provider.jobs)) == (ANSWERS[:2], 1)


@ONE
def test_a_batch_that_has_gone_is_never_sent_again_unasked(job, provider):
    provider.looks_until_done = None
    job(ROWS, wait=False)
    provider.before = lambda step: Reply.error(404) if step == "get" and len(provider.jobs) == 1 else None
    with pytest.raises(NotFoundError, match="--forget-batches"):
        job(ROWS)
    provider.looks_until_done = 1
    assert job(ROWS, forget_batches=True).succeeded == 5


@ONE
def test_the_worst_case_is_reserved_before_submitting(job, provider):
    options = {"price": {"input": 0, "output": 1e6}, "config": {"max_tokens": 10}}
    summary = job(ROWS, max_cost=11, **options)
    assert ([len(one.lines) for one in provider.jobs], summary.cost) == ([2, 1], 7.5)
    assert "cost limit" in summary.stopped
    assert job(ROWS, dry_run=True, **options).cost == 10


@ONE
def test_a_conversation_goes_in_rounds(job, provider):
    job([{"turns": ["a", "b"]}, {"turns": ["c"]}], price=PRICE)
    assert ([len(one.lines) for one in provider.jobs], job.outcomes, job.lines[0]["cost"]) == (
        [2, 1],
        ["re: b", "re: c"],
        20,
    )


@ONE
@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([{"id": "x", "prompt": "a"}, {"id": "x", "prompt": "b"}], {}, "rows 1 and 2 have the same id"),
        (["a"], {"config": {"one_of": ["a"], "repair_attempts": 1}}, "--finish-online"),
        (["a"], {"output": None}, "needs an output"),
    ],
)
def test_mistakes_are_reported_before_any_upload(job, provider, rows, options, message):
    with pytest.raises(ConfigError, match=message):
        job(rows, **options)
    assert provider.http.requests == []


def test_a_provider_with_no_batch_api(tmp_path):
    with pytest.raises(UnsupportedError, match="online"):
        infermux.run(FakeEngine(), ["a"], output=tmp_path / "out.jsonl", batch=True)


@pytest.mark.parametrize("created", [True, False])
def test_a_create_with_no_answer_is_never_paid_twice(job, provider, created):
    def lose(step):
        if step == "create" and not lost:
            lost.append(step)
            return Reply.raw(DROP)
        return None

    lost = []
    with provider.engine() as engine:
        infermux.Batches(engine).create([f"other {row}" for row in ROWS])
    provider.end(provider.jobs[0])
    setattr(provider, "after" if created else "before", lose)
    provider.before = time_passes(provider) if created else provider.before
    job(ROWS)
    assert (job.outcomes, provider.batched[5:]) == (ANSWERS, ROWS)


@pytest.mark.parametrize("provider", ["anthropic"], indirect=True)
def test_a_rerun_says_when_it_cannot_tell(job, provider):
    provider.looks_until_done, provider.after = None, lambda step: Reply.raw(DROP) if step == "create" else None
    summary = job(ROWS, wait=False)
    assert (summary.waiting, len(provider.jobs), "Cannot tell" in " ".join(summary.notes)) == (5, 1, True)


@pytest.mark.sampled(every=7)
@pytest.mark.parametrize("moment", ["after upload", "before create", "after create", "after get", "after download"])
def test_a_kill_at_each_step(job, provider, moment):
    when, fatal = moment.split()
    if fatal == "upload" and provider.spec.startswith("anthropic"):
        pytest.skip("it has no upload")

    def kill(step):
        if step == fatal and process.poll() is None:
            process.send_signal(signal.SIGKILL)
            process.wait()
            return Reply.raw(DROP)
        return None

    (source := job.folder / "in.txt").write_text("\n".join(ROWS))
    setattr(provider, when, kill)
    command = [sys.executable, "-m", "infermux", "run", source, "-o", job.output, "--batch", "--poll-interval", "0.01"]
    with subprocess.Popen([*command, *job.flags], stderr=subprocess.DEVNULL) as process:
        assert process.wait(100) == -signal.SIGKILL
    provider.before = time_passes(provider)
    job(source)
    assert (job.outcomes, provider.batched) == (ANSWERS, ROWS)
    assert not [name for name in os.listdir(job.folder) if name.startswith(".")]


@ONE
def test_a_crash_midway_through_the_results_loses_nothing_and_counts_nothing_twice(job, provider):
    read = []

    @dataclasses.dataclass
    class Answer:
        number: int

        def __post_init__(self):
            read.append(self.number)
            if len(read) == 9:
                raise SystemExit

    rows = list("0123456789")
    provider.answer = lambda prompt: f'{{"number": {" " * 2**20}{prompt}}}'  # so large that four fill a commit
    with pytest.raises(SystemExit):
        job(rows, config={"schema": Answer}, price=PRICE)
    summary = job(rows, config={"schema": Answer}, price=PRICE)
    assert ([line["parsed"]["number"] for line in job.lines], len(provider.jobs)) == (list(range(10)), 1)
    assert read[9:] == [8, 9]
    with contextlib.closing(sqlite3.connect(job.folder / "out.jsonl.journal")) as db:
        assert db.execute("SELECT value FROM facts WHERE name = 'spent'").fetchone() == (summary.cost,)


@ONE
def test_a_crash_just_after_the_last_result_leaves_no_batch_open(job, provider):
    class Fatal(dict):
        def update(self, items):
            raise SystemExit

    with pytest.raises(SystemExit):
        job(ROWS, cache=Fatal())
    assert (job(ROWS).batches, job.outcomes, provider.batched) == ([], ANSWERS, ROWS)


@pytest.mark.parametrize("body", ["<html>", ""])
def test_a_bad_download_is_fetched_again(job, provider, body):
    bad = [Reply(body)]
    provider.before = lambda step: bad.pop() if step == "download" and bad else None
    job(ROWS)
    assert (job.outcomes, provider.batched) == (ANSWERS, ROWS)


@ONE
def test_reruns_that_do_not_wait_come_to_an_end(job, provider):
    provider.answer = lambda prompt: (500, "busy") if prompt == "a" else prompt
    written = [job(["a", "b"], {"max_retries": 1}, wait=False).output for _ in range(3)]
    assert (written, provider.batched) == ([None, None, job.output], list("aba"))


@ONE
def test_results_for_rows_that_have_gone_still_count_toward_the_limit(job, provider):
    options = {"price": {"input": 0, "output": 1e6}, "config": {"max_tokens": 10}, "max_cost": 11, "wait": False}
    provider.looks_until_done = None
    job(["a", "b"], **options)
    assert "other rows or settings" in job(["c"], **options).notes[0]
    provider.end(provider.jobs[0])
    assert ("cost limit" in job(["c"], **options).stopped, len(provider.jobs)) == (True, 1)


@ONE
def test_a_lost_batch_holds_up_no_other(job, provider):
    job.limits, provider.looks_until_done = {"most_requests": 2}, None
    lost = job(ROWS, wait=False).batches[0]
    provider.looks_until_done = 1
    provider.before = lambda step: Reply.error(404) if provider.http.requests[-1].path.endswith(lost) else None
    assert "Gave up" in job(ROWS, forget_batches=True).notes[0]
    assert (job.outcomes, provider.batched[5:]) == (ANSWERS, ["a", "b"])


@ONE
def test_a_result_waits_for_a_file_that_has_gone(job, provider):
    (image := job.folder / "a.gif").write_bytes(b"GIF89a")
    rows, provider.prompt_of = [{"prompt": "a", "images": ["a.gif"]}], lambda body: "a"
    provider.after = lambda step: image.unlink() if step == "create" else None
    job(rows, media_root=job.folder)
    image.write_bytes(b"GIF89a")
    assert (job(rows, media_root=job.folder).succeeded, len(provider.jobs)) == (1, 1)


@pytest.mark.exhaustive
@ONE
def test_a_queue_that_never_has_room_ends_the_run(job, provider):
    provider.most_running = 0
    with pytest.raises(RateLimitError, match="row 1 alone"):
        job(ROWS, poll_interval=0.001)


@ONE
def test_one_message_for_job_after_job_is_no_rows_own(job, provider):
    def refuse(ended):
        ended.state, ended.problem, ended.results = "failed", ("no such model", 1), []

    provider.on_end = refuse
    with pytest.raises(BadRequestError, match="no such model"):
        job(ROWS)
    assert len(provider.jobs) == 3
