"""What a program's episode records, and that the order of its requests plays no part."""

import pytest
from guard.rig import GET, REFUND
from players.rig import ONCE, PLAIN, PYTHON

import abrun
from abrun.core.episode import Answer, Ending, Turn, UserMessage
from abrun.tools.calls import Execution

ASK = """
import abrun, json, os, time, urllib.request
def ask(text):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
"""
SIDE_BY_SIDE = """
from concurrent.futures import ThreadPoolExecutor
slow = os.environ["SLOW"]
list(ThreadPoolExecutor().map(lambda word: (time.sleep(0.3 * (word == slow)), ask(word)), ["polite", "relevant"]))
"""


@pytest.fixture
def program(here, upstream):
    def program(code):
        upstream.script = lambda request: ["Fine."]
        (here / "program.py").write_text(ASK + code)
        return f"{PYTHON} program.py"

    return program


def test_an_episode_is_its_events_in_order(inject):
    episode = inject(f"{PLAIN} chat injectable retrying", "error").episode
    kinds = [UserMessage, Turn, Execution, Turn, Execution, Execution, Turn, Answer, Ending]
    assert list(map(type, episode.events)) == kinds
    refused, went_through = episode.events[4:6]
    assert (refused.ran, refused.took_effect, refused.returned.is_error) == (False, "no", True)
    assert (went_through.took_effect, went_through.call.args) == ("yes", REFUND[1])


def test_the_answer_is_what_the_program_prints(inject, program):
    (episode,) = inject(program('ask("Hi"); print("Not what the model said.")'), "none", None).episodes(
        clean=True
    )
    assert (episode.answer, episode.turns[-1].text) == ("Not what the model said.", "Fine.")


@pytest.mark.parametrize(
    ("body", "effect"),
    [
        ("return 'Charged.'", "yes"),
        ("return 'The payment failed somehow.'", "unknown"),
        ("raise ValueError('no such order')", "no"),
        ("raise TimeoutError('the bank timed out')", "unknown"),
    ],
)
def test_an_execution_says_whether_it_took_effect(inject, program, body, effect):
    code = f"@abrun.injectable\ndef charge():\n    {body}\nask('Hi')\ncharge()"
    (episode,) = inject(program(code), "none", None).episodes(clean=True)
    assert [each.took_effect for each in episode.executions] == [effect]


def test_a_clean_episode_may_take_many_turns(inject, program):
    (episode,) = inject(program("[ask(str(n)) for n in range(40)]"), "none", None).episodes(clean=True)
    assert (len(episode.turns), episode.outcome) == (40, "answered")


def test_requests_that_are_sent_side_by_side_are_shared_and_replayed_in_any_order(
    inject, program, upstream, monkeypatch
):
    command = program(SIDE_BY_SIDE)
    arms = [{"agent": command, "name": word, "env": {"SLOW": word}} for word in ("polite", "relevant")]
    inject(None, "none", None, arms=arms, check="true")
    assert len(upstream.raw) == 2
    monkeypatch.setenv("SLOW", "polite")
    played = inject(command, "none", None, check="true")
    monkeypatch.setenv("SLOW", "relevant")
    assert abrun.replay(played.folder, agent=command).differences == []


@pytest.mark.parametrize("top_level", [f"{PLAIN} chat", None])
def test_an_arm_runs_the_command_that_it_names(upstream, inject, top_level):
    upstream.replies = [[GET], [REFUND], ["Refunded."]]
    arms = [
        abrun.Arm(name="old", agent=f"{PLAIN} chat"),
        abrun.Arm(name="new", agent=f"{PLAIN} chat; rm *.jsonl"),
    ]
    options = {"check": ONCE, "base_url": upstream.url, "injector": "none", "trials": 1, "controls": False}
    result = abrun.inject(agent=top_level, arms=arms, **options)
    assert [side.completed for side in result.clean[0].totals] == [1, 0]


def test_a_program_is_never_paired_with_the_loop():
    with pytest.raises(abrun.UsageError, match="baseline names none"):
        abrun.inject(arms=["baseline", abrun.Arm(name="new", agent="true")], check="true")
