"""What a fault costs: each faulted episode against its clean twin."""

import json
import time
from dataclasses import replace
from itertools import count
from uuid import uuid4

import pytest
from support.provider import AIRLINE, follower
from support.runs import episodes, inject

import abrun
from abrun import Call, Grade, Middleware, Policy, ScriptedModel, Task, UsageError, tool
from abrun.tasks.airline import task as airline

pytestmark = pytest.mark.usefixtures("here")


def test_an_error_costs_one_retry_turn_with_or_without_the_fix():
    result = inject(injector="error", trials=8)
    assert [(h.arm, h.retry_turns_per_error, h.verdict) for h in result.harms] == [
        ("baseline", 1.0, "difference"),
        ("fak", 1.0, "difference"),
    ]
    (comparison,), (clean,) = result.comparisons, result.clean
    assert (comparison.retry_turns_per_error, comparison.turn_delta.mean, clean.turn_delta.mean) == (
        1.0,
        0,
        0,
    )


def test_a_false_failure_repeats_every_write_and_none_recovers():
    result = inject(injector="false-failure", trials=8, arms=["baseline"])
    (harm,) = result.harms
    assert (result.exit_status, result.comparisons, result.clean) == (0, [], [])
    assert (harm.target, harm.completion_verdict, harm.completion_delta.mean) == (
        "book_flight",
        "difference",
        -1,
    )
    assert (harm.repeated_writes, harm.recovery_rate, harm.turn_delta) == (8, 0.0, None)


def test_recovery_is_counted_only_where_the_clean_twin_completed():
    hopeless = replace(airline, name="hopeless", completed=lambda world, answer: False)
    (harm,) = inject(task=[replace(airline, name="sound"), hopeless], trials=4, arms=["baseline"]).harms
    assert (harm.pairs, harm.totals[0].recoverable, harm.recovery_rate) == (4, 2, 1.0)


def test_a_write_under_one_idempotency_key_takes_effect_once():
    class Till:
        @tool(idempotency_key="key")
        def charge(self, key: str) -> str:
            return "charged"

    def repeated(new_key):
        def script(turns):
            done = turns and not turns[-1].steps[0].failed
            return "Done." if done else Call("charge", json.dumps({"key": f"k{len(turns) * new_key}"}))

        task = Task(prompt="Charge.", world=Till, completed=lambda till, answer: True)
        return inject(model=ScriptedModel(script), task=task, injector="lost-reply").harms[0].repeated_writes

    assert (repeated(new_key=False), repeated(new_key=True)) == (0, 1)


def test_scores_get_the_same_statistics():
    def graded(world, answer, episode):
        return Grade(True, scores={"brevity": 1 / len(episode.turns)})

    harm = inject(task=replace(airline, completed=graded), injector="error", trials=8).harms[0]
    assert harm.score_verdicts == {"brevity": "difference"}
    assert harm.score_deltas["brevity"].mean == pytest.approx(1 / 7 - 1 / 6)


def test_a_check_that_judges_equal_transcripts_differently_is_not_trusted():
    calls = count()
    result = inject(task=replace(airline, completed=lambda world, answer: next(calls) % 3 > 0), trials=2)
    assert (result.exit_status, "equal transcripts" in result.problems[0]) == (1, True)


class Desk:
    def __init__(self):
        self.charged = False

    @tool(effect="read")
    def ticket(self) -> dict:
        return {"ids": [uuid4().hex, str(uuid4())], "now": time.time()}

    @tool()
    def charge(self, ticket: str) -> str:
        self.charged = True
        return "charged"

    @tool()
    def log(self, line: str) -> str:
        return "logged"


def clerk(turns, pick=0):
    """It goes on whatever fails."""
    if not turns:
        return Call("ticket", "{}")
    ticket = json.loads(turns[0].steps[0].result.content)["ids"][pick]
    calls = [Call("charge", json.dumps({"ticket": ticket})), Call("log", '{"line": "done"}'), "Done."]
    return calls[len(turns) - 1]


def at_the_desk(completed, script=clerk, **options):
    task = Task(prompt="Charge.", world=Desk, completed=completed)
    options = {"injector": "error", "target": "log", "arms": ["baseline"], **options}
    return inject(model=ScriptedModel(script), task=task, **options)


def test_clocks_and_fresh_ids_hide_no_shared_state():
    calls = count()
    assert "equal transcripts" in at_the_desk(lambda *_: next(calls) < 2, trials=3).problems[0]


def test_picking_another_fresh_id_is_another_transcript():
    def script(turns):
        picks.append(picks[-1] ^ (not turns))
        return clerk(turns, picks[-1])

    picks = [0]
    assert at_the_desk(lambda *_: picks[-1] == 1, script, trials=4, concurrency=1).problems == []


@pytest.mark.parametrize(("lax", "status"), [(False, "passed"), (True, "failed")])
def test_a_check_need_not_depend_on_every_write_but_must_on_one(lax, status):
    result = at_the_desk(lambda desk, answer: lax or desk.charged, controls=True)
    assert [control.status for control in result.controls if control.name == "every-retry"] == [status]
    assert abrun.replay(result.path).differences == []


def test_a_fresh_id_in_a_result_is_no_change_by_the_fix():
    class Till:
        @tool(idempotency_key="key")
        def charge(self, key: str = "") -> str:
            return uuid4().hex

    answers = iter(["Done.", "I slipped."])
    model = ScriptedModel(lambda turns: next(answers, "No.") if turns else Call("charge", "{}"))
    task = Task(prompt="Charge.", world=Till, completed=lambda till, answer: answer == "Done.")
    options = {"injector": "none", "arms": ["baseline", "once"], "pairing": "independent", "controls": True}
    result = inject(model=model, task=task, **options)
    assert (result.clean[0].cells.first_only, result.controls[0].status) == (1, "passed")


def test_a_fault_of_all_need_not_fit():
    result = at_the_desk(lambda desk, answer: desk.charged, injector="all")
    assert (any(harm.verdict == "not_injected" for harm in result.harms), result.problems) == (True, [])


def test_a_timeout_and_a_lost_reply_read_alike_and_may_still_be_judged_apart():
    result = inject(injector=["timeout", "lost-reply"], target="book_flight", arms=["baseline"])
    timeout, lost = (harm.trials[0].episodes[0] for harm in result.harms)
    assert timeout.transcript_sha == lost.transcript_sha
    assert (timeout.completed, lost.completed, result.problems) == (True, False, [])


def dawdling(extra):
    return follower([AIRLINE[0]] * extra + AIRLINE)


def test_a_faulted_episode_may_run_past_a_clean_twin_that_just_fits():
    result = inject(dawdling(6), trials=8)
    assert [(episode.turns, episode.completed) for episode in episodes(result)] == [(13, True), (12, True)]


def test_a_hard_cap_makes_no_finding():
    result = inject(trials=12, max_turns=6)
    for contrast in (result.harms[0], result.comparisons[0]):
        assert (contrast.completion_delta.mean, contrast.capped) == (-1, 12)
        assert (contrast.completion_verdict, contrast.completion_delta.high >= 0) == ("inconclusive", True)


def test_a_hard_cap_makes_no_finding_on_a_score():
    def graded(world, answer):
        return Grade(bool(answer), scores={"answered": len(answer)})

    (harm,) = inject(task=replace(airline, completed=graded), trials=12, max_turns=6, arms=["baseline"]).harms
    assert (harm.score_deltas["answered"].mean < 0, harm.score_verdicts) == (
        True,
        {"answered": "inconclusive"},
    )


@pytest.mark.parametrize("max_turns", [None, 12])
def test_turns_that_the_cap_set_are_no_cost_of_the_fault(max_turns):
    task = replace(airline, completed=lambda world, answer: True)
    options = {"injector": "error", "target": AIRLINE[0][0], "arms": ["baseline"], "max_turns": max_turns}
    (harm,) = inject(dawdling(30), task=task, trials=8, **options).harms
    assert (harm.both_completed, harm.verdict, harm.retry_turns_per_error) == (8, "inconclusive", None)


@pytest.mark.parametrize(
    ("options", "note"), [({}, "with fewer than 6"), ({"until_decided": True}, "all 2 of `airline`")]
)
def test_too_few_instances_for_any_finding_are_named(options, note):
    tasks = [replace(airline, name=name) for name in "ab"]
    result = inject(task=tasks, injector="false-failure", arms=["baseline"], trials=8, **options)
    assert note.replace("airline", result.design.tasks[0]) in result.notes[0]


def test_until_decided_pays_for_no_repeat_that_it_would_not_read():
    result = inject(task=[replace(airline, name=name) for name in "abc"], until_decided=True, trials=20)
    assert (result.trials_done, result.state) == (3, "finished")


def test_one_policy_serves_instances_with_different_tools():
    desk = Task(prompt="Charge.", world=Desk, completed=lambda desk, answer: True)
    tasks = [replace(task, policy=Policy(deny=["log", "delete_account"])) for task in (airline, desk)]
    assert inject(task=tasks).harms[0].pairs == 1
    with pytest.raises(UsageError, match="'log', which is no tool"):
        inject(task=tasks[0])


def test_a_loop_that_had_its_headroom_is_a_finding():
    harm = inject(injector="outage", trials=8).harms[0]
    assert (harm.capped, harm.completion_verdict) == (0, "difference")


def test_a_task_sets_its_own_cap():
    assert inject(dawdling(20)).exit_status == 1
    assert inject(dawdling(20), task=replace(airline, max_turns=30)).comparisons[0].both_completed == 1


def struck(result):
    return [pair.episodes[0].struck for pair in result.harms[0].trials]


def test_at_strikes_the_nth_call():
    assert struck(inject(injector="error", at=2)) == ["fetch_policy"]
    assert "No episode made 9 calls" in inject(injector="error", at=9).problems[0]


def test_with_no_target_a_fault_spreads_over_the_calls_alike_in_each_arm():
    class Steps:
        @tool(effect="read")
        def step(self, number: int) -> int:
            return number

        @tool(effect="read")
        def other(self) -> int:
            return 0

    task = Task(prompt="Count.", world=Steps, completed=lambda world, answer: True)
    result = inject(
        follower([("step", {"number": n}) for n in range(4)]), task=task, injector="error", trials=40
    )
    pairs = result.comparisons[0].trials
    assert all(pair.episodes[0].transcript_sha == pair.episodes[1].transcript_sha for pair in pairs)
    assert len({pair.episodes[0].transcript_sha for pair in pairs}) == 4


def test_several_rates_give_a_curve_over_all_episodes():
    def timid(failures):
        return "I give up." if True in failures else follower()(failures)

    result = inject(timid, injector="error", rate=[0.1, 0.5], arms=["baseline", "retry"], trials=40)
    baseline, retry = ([point.completed for point in curve.points] for curve in result.curves)
    assert [(point.rate, point.episodes) for point in result.curves[0].points] == [
        (0, 40),
        (0.1, 40),
        (0.5, 40),
    ]
    assert baseline[0] == 40 > baseline[1] > baseline[2]
    assert retry[2] > baseline[2]
    assert result.harms[0].totals[1].pass_k[2] == 1.0


def test_an_undeclared_alias_is_refused_and_the_run_says_how_to_declare_it():
    result = inject(target="search_direct_flight")
    assert episodes(result)[1].repairs == 0
    assert "@tool(aliases={" in result.notes[0]


def test_calls_written_as_text_are_named():
    result = inject(lambda failures: '<tool_call>{"name": "get_user_details", "arguments": {}}</tool_call>')
    assert "wrote its tool calls as text" in result.notes[0]


def test_a_tool_that_ends_the_sharing_is_named():
    visits = count()

    class Counter:
        @tool(effect="read")
        def visit(self, page: str) -> str:
            return f"visitor {next(visits)}"

    task = Task(prompt="Visit.", world=Counter, completed=lambda world, answer: True)
    result = inject(follower([("visit", {"page": "a"})]), task=task, injector="error")
    assert "`visit` answered the same call differently" in result.notes[0]


def test_middleware_that_only_watches_is_no_reason_for_a_note():
    assert inject(arms=["baseline", Middleware], trials=2, controls=True).notes == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"injector": "provider-429"}, "needs --agent"),
        ({"rate": 0.2, "at": 2}, "leave out `at`"),
        ({"margin": 0.1, "arms": ["baseline"]}, "two arms"),
        ({"cases": "cases.csv"}, "go together"),
        ({"scan": True, "until_decided": True}, "decides for itself"),
        ({"trails": 3}, "Did you mean 'trials'"),
    ],
)
def test_wrong_usage_names_its_cause(options, cause):
    with pytest.raises(UsageError, match=cause):
        inject(**options)


def test_the_result_keeps_every_key_of_format_1():
    def keys(value, path=""):
        if isinstance(value, list):
            return {key for item in value for key in keys(item, path)}
        if not isinstance(value, dict) or path.endswith(("design", "versions", "outcomes")):
            return set()
        return {
            key for name, item in value.items() for key in {f"{path}.{name}", *keys(item, f"{path}.{name}")}
        }

    with open(f"{abrun.__path__[0]}/../tests/fixtures/result-1-task/result.json") as file:  # noqa: PTH123
        old = json.load(file)
    new = json.loads(inject(controls=True, trials=2).model_dump_json())
    assert {key for key in keys(old) - keys(new) if "cost_delta." not in key and "price." not in key} == set()


@pytest.mark.parametrize(("margin", "least"), [(None, 100), (0.1, 100), (0.02, 180)])
def test_until_decided_has_room_for_its_margin(margin, least):
    assert abrun.estimate(abrun.Experiment(until_decided=True, margin=margin)).trials >= least


def test_a_stopped_run_never_passes_the_gate():
    result = inject(margin=0.5, trials=40, max_requests=200, concurrency=1)
    assert (result.state, result.gate.verdict) == ("stopped", "undecided")
    assert {check.verdict for check in result.gate.checks} == {"pass"}
