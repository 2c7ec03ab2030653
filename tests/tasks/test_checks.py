import re
import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from abrun import Arm, Task, UsageError
from abrun.core.grade import Grade, as_grade
from abrun.tasks.airline import task as airline


def answer(turns):
    return "Done."


def checked(completed):
    return replace(airline, completed=completed)


@pytest.mark.parametrize("value", [True, 1, np.True_, np.int64(1), re.match("a", "a"), Grade(np.True_)])
def test_plain_passes(value):
    assert as_grade(value).passed is True


@pytest.mark.parametrize("value", [False, 0, np.False_, None, [], "", {}, Grade(False, "why")])
def test_plain_failures(value):
    assert as_grade(value).passed is False
    assert not as_grade(value)


@pytest.mark.parametrize(
    "value",
    [
        *(0.01, 1.0, 0.0, -1, 2, float("nan"), np.float32(0.5), np.array([True]), np.array([True, False])),
        *({"reward": 0.0}, (0.0, "why"), (True, "why"), [False], ["A7"], "no", object(), all, iter([False])),
    ],
    ids=lambda value: type(value).__name__,
)
def test_whatever_could_mean_either_is_refused(value):
    with pytest.raises(UsageError, match="must return True or False, or a Grade"):
        as_grade(value)
    with pytest.raises(UsageError, match="must be True or False"):
        Grade(value)


@pytest.mark.parametrize(
    "scores", [{"a": float("nan")}, {"a": np.inf}, {"a": None}, {"a": "1"}, {1: 1}, [0.5]]
)
def test_a_score_is_a_finite_number_with_a_name(scores):
    with pytest.raises(UsageError, match="score"):
        Grade(True, scores=scores)


@pytest.mark.parametrize("completed", [lambda *_: 0.01, lambda *_: Grade(0.01)])
def test_a_refused_value_ends_the_run(run, completed):
    with pytest.raises(UsageError, match=r"0\.01"):
        run(checked(completed), answer)


def test_a_grade_and_the_episode_reach_each_other(episode_of):
    async def completed(world, said, episode):
        return Grade(False, f"said {said}", {"turns": np.int8(len(episode.turns)), "polite": True})

    episode = episode_of(checked(completed), answer)
    assert (episode.completed, episode.reason, episode.scores) == (
        False,
        "said Done.",
        {"turns": 1, "polite": 1},
    )


@pytest.mark.parametrize(
    "completed",
    [
        lambda world, said, order="A7": order == "A7",
        lambda *given: len(given) == 2,
        partial(lambda order, world, said: said == "Done.", "A7"),
        lambda world, said, episode=None: episode.answer == said,
    ],
)
def test_only_a_check_that_asks_for_the_episode_gets_it(episode_of, completed):
    assert episode_of(checked(completed), answer).completed


@pytest.mark.parametrize(
    ("completed", "reason"),
    [
        (
            lambda world, _: world.bookings[0] == "UA123",
            "The check raised IndexError: list index out of range",
        ),
        (lambda *_: threading.Event().wait(2), "The check timed out after 0.2 s."),
    ],
)
def test_a_check_that_raises_or_hangs_fails_its_episode(episode_of, completed, reason):
    episode = episode_of(checked(completed), answer, tool_timeout=0.2)
    assert (episode.outcome, episode.completed, episode.reason) == ("answered", False, reason)


def test_only_a_world_that_cannot_be_set_up_voids_an_episode(episode_of):
    worlds = [airline.world()]  # One for reading its tools, and none for the episode.
    episode = episode_of(replace(airline, world=worlds.pop), answer)
    assert episode.outcome == "task_error"
    assert "could not be set up: IndexError" in episode.error


def test_an_arm_that_cannot_word_its_prompt_has_failed(episode_of):
    episode = episode_of(airline, answer, arms=[Arm(name="mine", prompt=lambda text: None)])
    assert (episode.outcome, episode.completed) == ("crashed", False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"completed": lambda world: True}, r"function of \(world, answer\)"),
        ({"completed": True}, r"function of \(world, answer\)"),
        ({"max_turns": 0}, "whole number"),
        ({"world": None}, "needs `tools`"),
        ({"user": "Yes."}, "list of messages"),
        ({"user": ["Yes.", " "]}, "none of them empty"),
        ({"user": lambda: "Yes."}, "function of the episode"),
    ],
)
def test_a_task_that_cannot_work_is_refused_at_once(options, message):
    with pytest.raises(UsageError, match=message):
        Task(**{"prompt": "Go.", "world": airline.world, "completed": airline.completed} | options)
