from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from abrun.core.episode import Episode, Turn
from abrun.record.trials import Play, TrialRecord
from abrun.report.run.transcript import PARTING, EpisodeColumn, Room, side_by_side
from abrun.tools.calls import Call, Mark, Result, Step


def episode(tools, prompt="go", content="ok"):
    """A capital letter is a call that carries a mark."""
    calls = [(Call(t.lower(), "{}"), (Mark("cache"),) if t.isupper() else ()) for t in tools]
    return Episode(prompt, turns=[Turn(steps=[Step(c, Result(content), marks, ran=c)]) for c, marks in calls])


def sides(clean, faulted, repeated=(), **room):
    plays = [Play("none", "a", "m", clean), Play("f", "a", "m", faulted)]
    record = TrialRecord("t", "m", "task", 1, "i", "tools", plays)
    summaries = [
        SimpleNamespace(fault=fault, arm="a", repeated_writes=writes, transcript_sha="0")
        for fault, writes in (("none", ()), ("f", repeated))
    ]
    return side_by_side([EpisodeColumn(record, summary, Room(**room)) for summary in summaries])


def titles(cells):
    return [cell[0].text.removesuffix(f": {PARTING}") for cell in cells if cell]


@given(st.text("abcA", max_size=9), st.text("abcA", max_size=9))
def test_every_turn_shows_once_and_in_order(first, second):
    found = sides(episode(first), episode(second))
    for column, tools in enumerate((first, second)):
        own = [row[column] for row in found.rows]
        assert titles([*found.shared, *own]) == [
            "Prompt",
            *(f"Turn {n + 1}" for n in range(len(tools))),
            "The end",
        ]
        assert sum(line.label == "SERVED FROM CACHE" for cell in own for line in cell) == tools.count("A")
    parted = sum(any(cell and PARTING in cell[0].text for cell in row) for row in found.rows)
    assert parted == (first.lower() != second.lower())


@given(st.text("abcA", min_size=1, max_size=40), st.text("abcA", min_size=1, max_size=40))
def test_however_little_room_an_episode_s_end_shows(first, second):
    rows = sides(episode(first), episode(second), turns=2).rows
    assert len(rows) <= 2 + 2 + 6 + 9 + 1  # First, marked and last turns, the gaps between them, the ending.
    for column, tools in enumerate((first, second)):
        assert f"Turn {len(tools)}" in titles(row[column] for row in rows)


def test_a_retry_stands_alone():
    rows = sides(episode("axbc"), episode("aybxc")).rows[:-1]
    assert [[title[-1] for title in titles(row)] for row in rows] == [
        ["2", "2"],
        ["3", "3"],
        ["4"],
        ["4", "5"],
    ]
    assert rows[2][0] == ()


def test_different_prompts_share_nothing():
    found = sides(episode("ab"), episode("ab", prompt="go carefully"))
    assert not found.shared
    assert [cell[1].text for cell in found.rows[0]] == ["go", "go carefully"]


def test_what_is_left_out_is_counted():
    found = sides(
        episode("aaaaaab", content="x" * 99), episode("aaaaaa", content="x" * 99), characters=10, turns=2
    )
    assert found.shared[1][2].text == "xxxxxxxxxx [89 more characters left out]"
    assert found.shared[-1][0].text == "[up to 3 turns left out]"


def test_only_the_write_beyond_the_clean_twin_s_is_marked():
    found = sides(episode("wwx"), episode("wwwx"), repeated=["w"])
    marked = [row[1] for row in found.rows if any(line.label == "REPEATED WRITE" for line in row[1])]
    assert titles(marked) == ["Turn 3"]
