import json
import shutil
from pathlib import Path

import httpx
import pytest
import vcr
from support.provider import REFUND, follower
from support.runs import REFUNDS, edit, inject

import abrun
from abrun import UsageError
from abrun.core.episode import Ending, Episode
from abrun.record import serializer
from abrun.record.store import RunFolder
from abrun.replaying.with_code import _first_difference
from abrun.replaying.writes import WriteFacts


@pytest.fixture
def run(provider, here):
    inject(**provider.keywords, trials=2, out="run", price={"input": 1, "output": 2})
    provider.requests.clear()
    return Path("run")


def test_a_moved_run_replays_offline_with_the_same_figures(provider, run):
    stored = json.loads((run / "result.json").read_text())
    replayed = abrun.replay(shutil.move(run, "elsewhere"))
    assert (replayed.source, replayed.exit_status, provider.requests) == ("replay", 0, [])
    assert replayed.model_dump(mode="json")["comparisons"] == stored["comparisons"]


def test_concurrent_trials_of_one_prompt_keep_their_own_replies(provider, here):
    answers = iter(range(1000))
    provider.script = lambda failures: follower(answer=f"220.8, reference {next(answers)}")(failures)
    provider.latency = 0.002
    live = inject(**provider.keywords, trials=24, concurrency=24)
    assert provider.most_in_flight > 8
    assert len({e.transcript_sha for pair in live.comparisons[0].trials for e in pair.episodes}) == 48
    for task in (None, "airline"):
        replayed = abrun.replay(live.path, task=task)
        assert (replayed.differences, replayed.comparisons) == ([], live.comparisons)


def test_vcrpy_plays_a_cassette_through_the_serializer(provider, here):
    file = inject(**provider.keywords).path / "cassettes" / "trial-0001.json"
    player = vcr.VCR(serializer="abrun", record_mode="none", match_on=["method", "uri", "body"])
    player.register_serializer("abrun", serializer)
    sent, provider.requests = provider.requests, []
    with player.use_cassette(file) as tape:
        replies = [httpx.post(f"{provider.url}/v1/chat/completions", json=body).json() for body in sent]
        assert tape.all_played
    assert [reply["created"] for reply in replies] == list(range(1, 12))
    assert provider.requests == []


def test_spacing_and_key_order_are_no_edit(run):
    for file in (run / "cassettes" / "trial-0001.json", run / "result.json"):
        file.write_text(json.dumps(json.loads(file.read_text()), indent=4, sort_keys=True), newline="\r\n")
    assert abrun.replay(run).differences == []


def test_a_changed_statistic_counts_an_old_run_again_and_breaks_nothing(run, monkeypatch):
    from abrun.analysis import summary

    before, family = abrun.replay(run), summary.family

    def wider(*arguments):
        contrasts = family(*arguments)
        for contrast in contrasts:
            contrast.turn_delta.low -= 1
            contrast.verdict = "not_comparable"
        return contrasts

    monkeypatch.setattr(summary, "family", wider)
    after = abrun.replay(run)
    assert (after.differences, after.replayed) == ([], "record")
    assert after.harms[0].turn_delta.low == before.harms[0].turn_delta.low - 1


class DropsPolicy(abrun.Middleware):
    def propose(self, call):
        return () if call.name == "fetch_policy" else (call,)


class AsksTwice(abrun.Middleware):
    def propose(self, call):
        return (call, call) if call.name == "get_user_details" else (call,)


@pytest.mark.parametrize(
    ("injector", "arm"),
    [("alias", DropsPolicy), ("alias", AsksTwice), ("error", "retry"), ("late-write", "retry-all")],
)
def test_middleware_that_drops_doubles_or_repeats_a_call_replays(here, injector, arm):
    live = inject(injector=injector, arms=["baseline", arm], controls=True)
    assert abrun.replay(live.path).differences == []
    again = abrun.replay(live.path, task="airline", code=[] if isinstance(arm, str) else [arm])
    assert (again.differences, again.replayed) == ([], "code")


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        (
            "cassettes/trial-0002.json",
            "is booked",
            "is lost",
            "trial-0002, none, fak arm, turn 6: the model's text",
        ),
        (
            "cassettes/trial-0001.json",
            'prompt_tokens\\": 150',
            'prompt_tokens\\": 15',
            "turn 2: the token count",
        ),
        ("cassettes/trial-0001.json", "refunds", "baggage", "turn 2: the model's call"),
        ("cassettes/trial-0001.json", "2026-07-01", "2026-07-02", "turn 1: the cassette's copy"),
        ("trials.jsonl", "DL456", "DL457", "turn 4: the cassette has no such request"),
        ("trials.jsonl", '"completed":true', '"completed":false', "result.json differs"),
        (
            "result.json",
            '"retry_turns_per_error": 1.0',
            '"retry_turns_per_error": 2.0',
            "retry_turns_per_error",
        ),
        ("result.json", '"source": "scripted"', '"source": "live"', "at source"),
        ("result.json", '"requests": 22', '"requests": 8', "at requests"),
        ("result.json", '"seed": 0', '"seed": 5', "The settings"),
        ("result.json", '"verdict": "inconclusive"', '"verdict": "difference"', "verdict"),
        ("trials.jsonl", "renamed", "restored", "of trials.jsonl has been edited"),
        (
            "result.json",
            '"endpoint": "http://127.0.0.1',
            '"endpoint": "http://far.test',
            "did not go to far.test",
        ),
        ("result.json", " at http://127.0.0.1", " at http://far.test", "does not disclose"),
        ("result.json", '"trials": 2', '"trials": 3', "Trial 3"),
    ],
)
def test_an_edit_shows_where_it_first_diverged(run, file, old, new, expected):
    edit(run / file, old, new)
    replayed = abrun.replay(run)
    assert expected in replayed.differences[0]
    assert replayed.exit_status == 1


def test_a_turn_cut_from_the_record_is_found(run):
    first, second = (run / "trials.jsonl").read_text().splitlines()
    record = json.loads(first)
    del record["episodes"][-1]["events"][-3:-1]
    (run / "trials.jsonl").write_text(f"{json.dumps(record)}\n{second}\n")
    assert "the cassette does not" in abrun.replay(run).differences[0]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("result.json", None, "is not a run"),
        ("result.json", '{"schema": "abrun.result/1", "sour', "damaged"),
        ("result.json", '{"schema": "abrun.result/9"}', "format 'abrun.result/9'"),
        ("trials.jsonl", None, "damaged"),
        ("trials.jsonl", "[]\n", "damaged at line 1"),
        ("requests.log", "nonsense\n", "damaged at line 1"),
        ("cassettes/trial-0001.json", None, "Can't read the cassette"),
        ("cassettes/trial-0001.json", '{"interactions": [{}]}', "damaged"),
    ],
)
def test_a_damaged_run_gets_a_message(run, file, content, message):
    (run / file).unlink()
    if content:
        (run / file).write_text(content)
    with pytest.raises(UsageError, match=message):
        abrun.replay(run)


def test_cassettes_may_live_elsewhere(here):
    inject(out="runs/a", cassettes="tapes/a")
    assert not Path("runs/a/cassettes").exists()
    assert abrun.replay("runs/a").differences == []
    shutil.move("tapes/a", "moved")
    assert abrun.replay("runs/a", cassettes="moved").differences == []


def test_a_run_never_overwrites_another(here):
    assert inject().path != inject().path
    inject(out="a", cassettes="tapes")
    for options in ({"out": "a"}, {"out": "b", "cassettes": "tapes"}):
        with pytest.raises(UsageError, match="never overwrites"):
            inject(**options)
    assert abrun.replay("a").differences == []


class TestUsersCode:
    @pytest.fixture(autouse=True)
    def _recorded(self, here):
        (here / "refunds.py").write_text(REFUNDS + "open('imported', 'w').close()\n")
        (here / "mine.py").write_text(
            "from abrun import Arm\nterse = Arm(errors=lambda call, message: 'no')\n"
        )
        inject(follower(REFUND), task="refunds.py", arms=["baseline", "mine.py:terse"], out="run")
        Path("imported").unlink()

    def again(self):
        return abrun.replay("run", task="refunds.py", code=["mine.py"]).differences

    def test_a_bare_replay_imports_none_of_it(self):
        assert abrun.replay("run").differences == []
        assert not Path("imported").exists()

    def test_only_named_files_are_imported(self):
        with pytest.raises(UsageError, match=r"add --code mine\.py"):
            abrun.replay("run", task="refunds.py")
        assert self.again() == []

    @pytest.mark.parametrize(
        ("old", "new", "expected"),
        [
            ("18.5", "19.5", "turn 1: the result of get_order differs"),
            ('== ["A7"]', '== ["B8"]', "the check's verdict differs"),
            ("Refund an order.", "Pay back.", "schema of refund is not as recorded"),
            ("in full", "in part", "the prompt differs"),
        ],
    )
    def test_naming_the_task_is_a_regression_test(self, old, new, expected):
        edit("refunds.py", old, new)
        assert expected in self.again()[0]


def test_an_episode_that_now_ends_sooner_is_said_to(run):
    trial = next(RunFolder(Path("run")).trials())
    recorded = trial.plays[0].episode
    crashed = Episode(recorded.prompt, recorded.system, [Ending("crashed", "It exited.")])
    said = _first_difference(recorded, crashed, str, WriteFacts(trial, {}))
    assert said == "turn 1 differs: recorded a turn, replayed the episode's end. It exited."


def test_a_replay_checks_the_judges_turns_against_the_cassette(provider, here):
    def script(failures):
        if "tools" not in provider.body:
            return "failed"
        return "Sorry, that did not work." if any(failures) else follower(REFUND)(failures)

    provider.script, provider.served = script, "m"  # A scripted model is no judge.
    Path("refunds.py").write_text(REFUNDS)
    options = {"task": "refunds.py", "injector": "error", "target": "refund", "arms": ["baseline"]}
    assert inject(**provider.keywords, **options, out="run").judge_requests == 1
    assert abrun.replay("run").differences == abrun.replay("run", task="refunds.py").differences == []
    edit("run/cassettes/trial-0001.json", r"\"content\": \"failed\"", r"\"content\": \"done\"")
    assert "the judge's turn 1: the model's text differs" in abrun.replay("run").differences[0]
