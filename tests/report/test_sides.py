from hypothesis import given
from hypothesis import strategies as st

from abrun.core.episode import Episode, Turn
from abrun.report.sides import Room, side_by_side
from abrun.tools.calls import Call, Mark, Result, Step


def episode(tools, prompt="go", content="ok"):
    """A capital letter is a call that carries a mark."""
    steps = [Step(Call(t.lower(), "{}"), Result(content), (Mark("cache"),) * t.isupper()) for t in tools]
    return Episode(prompt, turns=[Turn(steps=[step]) for step in steps])


def sides(first, second, **room):
    return side_by_side(["a", "b"], [first, second], Room(**room))


@given(st.text("abcA", max_size=9), st.text("abcA", max_size=9))
def test_every_turn_shows_once_and_in_order(first, second):
    found = sides(episode(first), episode(second))
    for column, tools in enumerate((first, second)):
        shown = [*found.shared[1:], *filter(None, (row.turns[column] for row in found.rows))]
        assert [turn.title for turn in shown] == [f"Turn {n + 1}" for n in range(len(tools))]
        assert sum(line.badge is not None for turn in shown for line in turn.lines) == tools.count("A")
    assert sum(row.diverges for row in found.rows) == (first.lower() != second.lower())


def test_a_retry_stands_alone():
    rows = sides(episode("axbc"), episode("aybxc")).rows
    titles = [tuple(turn and turn.title[-1] for turn in row.turns) for row in rows]
    assert titles == [("2", "2"), ("3", "3"), (None, "4"), ("4", "5")]


def test_arms_with_different_prompts_share_nothing():
    found = sides(episode("ab"), episode("ab", prompt="go carefully"))
    assert not found.shared
    assert found.rows[0].diverges
    assert [turn.lines[0].text for turn in found.rows[0].turns] == ["go", "go carefully"]


def test_what_is_left_out_is_counted():
    found = sides(
        episode("aaaaabbbbb", content="x" * 30), episode("aaaaa", content="x" * 30), characters=10, turns=2
    )
    assert found.shared[1].lines[1].text == "xxxxxxxxxx [20 more characters left out]"
    assert found.shared[-1].lines[0].text == "[3 more shared turns left out]"
    assert found.arms[0].notes == ["[3 more turns left out]"]
