"""Tasks with a user who speaks again. Every model here is scripted."""

import json
from dataclasses import replace

import pytest
from support.provider import KEY
from support.routes import ROUTES, settings_for

import abrun
from abrun import Arm, Call, Middleware, ScriptedModel, SimulatedUser, UsageError
from abrun.core.user import STOP, discrepancy
from abrun.tasks import support

TASK = support.tasks[0]
ASKED, DETAILS, REFUNDED = "Which order and item?", "Order A17, the lamp.", "The lamp is refunded."
LOOK = ("get_order", {"order_id": "A17"})
REFUND = ("refund_item", {"order_id": "A17", "item": "lamp", "amount": 34.5})


def agent_says(told, done):
    return ASKED if not told else [(LOOK, REFUND)[done]] if done < 2 else REFUNDED


def agent(turns, messages):
    said = agent_says(DETAILS in messages, sum(step.succeeded for turn in turns for step in turn.steps))
    return said if isinstance(said, str) else [Call(name, json.dumps(args)) for name, args in said]


def customer(turns, messages):
    return STOP if messages[-1] == REFUNDED else DETAILS


def simulated(script, **changes):
    return replace(TASK, user=SimulatedUser(TASK.user.instructions, ScriptedModel(script)), **changes)


def heard(episode):
    return [turn.user for turn in episode.turns]


async def asks_once(episode):
    return DETAILS if episode.answer == ASKED else None


@pytest.mark.parametrize(
    "user", [[DETAILS], asks_once, simulated(customer).user], ids=["list", "function", "model"]
)
def test_each_kind_of_user_is_heard_and_replays(run, user):
    task = replace(TASK, user=user)
    result, episodes = run(task, agent)
    (episode,) = episodes.values()
    assert (heard(episode), episode.answer, episode.completed) == (
        [None, DETAILS, None, None],
        REFUNDED,
        True,
    )
    assert abrun.replay(result.path).differences == abrun.replay(result.path, task=task).differences == []


@pytest.mark.parametrize("route", ROUTES)
def test_the_support_task_on_every_route(run, provider, route, monkeypatch):
    def script(failures):
        body = json.dumps(provider.body)
        if STOP in body:
            assert "tools" not in provider.body
            return STOP if REFUNDED in body else DETAILS
        assert "You are a customer" not in body
        return agent_says(DETAILS in body, failures.count(False))

    monkeypatch.setenv("TEST_KEY", KEY)
    provider.script = script
    settings = settings_for(provider, route, api_key_env="TEST_KEY")
    options = {"injector": "alias", "arms": ["baseline", "fak"]}
    result, episodes = run("support", settings, **options)
    assert [(len(e.turns), len(e.user_turns), e.completed) for e in episodes.values()] == [
        (4, 2, True),
        (4, 2, True),
        (5, 2, True),
        (4, 2, True),
    ]
    # The user's two replies are paid for once, and are no turns of the agent's.
    assert sum(STOP in json.dumps(body) for body in provider.requests) == 2
    assert result.requests == len(provider.requests)
    assert result.comparisons[0].retry_turns_per_error == 1
    for body in provider.requests:
        history = [each for each in body.get("messages") or body["contents"] if each["role"] != "system"]
        models = [each["role"] in ("assistant", "model") for each in history]
        assert models == [False, True] * (len(history) // 2) + [False]
        assert all(each.get("content") or each.get("parts") or each.get("tool_calls") for each in history)
        assert all(each.get("tool_calls") != [] for each in history)
    assert (
        abrun.replay(result.path).differences == abrun.replay(result.path, task="support").differences == []
    )


def test_the_users_requests_count_against_the_cap(run):
    result, _ = run(simulated(customer), agent, max_requests=5)
    assert (result.state, result.requests) == ("stopped", 5)


def test_middleware_hears_the_user_and_the_cache_is_emptied(run):
    told = []

    class Listener(Middleware):
        def user_message(self, text):
            told.append(text)

    def looks_twice(turns):
        return "Seen." if len(turns) % 2 else [Call(LOOK[0], json.dumps(LOOK[1]))] * 2

    _, episodes = run(
        replace(TASK, user=["Again."]), looks_twice, arms=["fak", Arm(name="ear", middleware=[Listener])]
    )
    assert told == ["Again."]
    assert [step.has("cache") for step in episodes[1, "none", "fak"].steps] == [False, True, False, True]


def test_the_user_speaks_after_an_empty_reply(run):
    result, episodes = run(
        replace(TASK, user=[DETAILS]), lambda turns, messages: agent(turns, messages) if turns else ""
    )
    assert [episode.completed for episode in episodes.values()] == [True]
    assert abrun.replay(result.path).differences == []


def test_a_dropped_call_keeps_the_history_whole_and_replays(run):
    class DropsOnce(Middleware):
        dropped = False

        def propose(self, call):
            calls, self.dropped = [call] if self.dropped else [], True
            return calls

    result, episodes = run(replace(TASK, user=[DETAILS]), agent, arms=[Arm(name="a", middleware=[DropsOnce])])
    (episode,) = episodes.values()
    assert ([step.failed for step in episode.steps], episode.completed) == ([True, False, False], True)
    assert abrun.replay(result.path).differences == []


@pytest.mark.parametrize(
    ("task", "fix"),
    [
        (simulated(lambda turns: DETAILS), "Say in its instructions when it is done"),
        (replace(TASK, user=lambda episode: DETAILS), "Have it return None"),
    ],
    ids=["model", "function"],
)
def test_a_user_that_never_stops_meets_the_turn_cap(run, task, fix):
    result, episodes = run(task, agent)
    (episode,) = episodes.values()
    assert (episode.outcome, len(episode.turns)) == ("turn_cap", TASK.max_turns)
    assert fix in episode.error
    assert abrun.replay(result.path).differences == []


def test_an_agent_that_never_stops_is_not_blamed_on_the_user(episode_of):
    episode = episode_of(simulated(customer), lambda turns: Call(LOOK[0], "{}") if turns else ASKED)
    assert (episode.outcome, episode.error) == ("turn_cap", "")


@pytest.mark.parametrize(
    ("user", "message"),
    [
        (lambda episode: {}["order"], "raised KeyError: 'order', after turn 1"),
        (lambda episode: False, "returned False"),
    ],
)
def test_a_slip_in_a_user_function_ends_the_run(run, user, message):
    with pytest.raises(UsageError, match=f"{message}.*return the next message, or None"):
        run(replace(TASK, user=user), agent)


def test_a_user_model_that_gives_no_message_is_no_arms_failure(episode_of):
    episode = episode_of(simulated(lambda turns: Call("refund", "{}")), agent)
    assert (episode.outcome, episode.error) == (
        "provider_error",
        "The simulated user's model gave no whole message (it made a tool call).",
    )


def test_a_record_must_hold_what_the_users_model_said(episode_of):
    episode = episode_of(simulated(customer), agent)
    assert discrepancy(episode) is None
    del episode.user_turns[1:]
    assert discrepancy(episode)
    episode.user_turns[0].text = "Order B52."
    assert discrepancy(episode)


def test_a_conversations_cap_grows_with_it():
    caps = [replace(TASK, user=user, max_turns=None).turn_cap(12) for user in ([], ["a", "b"], TASK.user)]
    assert caps == [12, 36, 40]


def test_a_script_gets_only_what_it_asks_for(episode_of):
    task = replace(TASK, user=[])
    assert episode_of(task, lambda turns, prompt, system: system + prompt).answer == TASK.system + TASK.prompt
    assert episode_of(task, lambda turns, prompt="its own": prompt).answer == "its own"
    with pytest.raises(UsageError, match="Did you mean 'prompt'"):
        ScriptedModel(lambda turns, promt: "")


@pytest.mark.parametrize(
    ("refunds", "reason"),
    [
        ([], "made 0 refunds"),
        ([("lamp", 34.5)] * 2, "made 2 refunds"),
        ([("rug", 80.0)], "refunded the wrong item"),
        ([("Lamp", 34.0)], "refunded the wrong amount"),
    ],
)
def test_the_support_check_says_what_went_wrong(refunds, reason):
    helpdesk = TASK.world()
    for item, amount in refunds:
        helpdesk.refund_item("A17", item, amount)
    assert support.completed(helpdesk, REFUNDED) == abrun.Grade(False, reason)
