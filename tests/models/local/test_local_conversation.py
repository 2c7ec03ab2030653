import abrun
from abrun.core.user import discrepancy
from abrun.record.store import RunFolder


def test_the_local_route_plays_both_sides_of_the_support_task(tiny_gguf, here):
    """The tiny model can't do the task. It only has to be asked properly, as the agent and as the user."""
    model = abrun.ModelSettings(name=f"local/{tiny_gguf}", max_tokens=200, temperature=0)
    options = {"injector": "none", "arms": ["baseline"], "trials": 1, "controls": False, "max_turns": 2}
    result = abrun.inject(task="support", model=model, **options)
    (play,) = next(iter(RunFolder(result.path).trials())).plays
    assert play.episode.turns[1].user == play.episode.user_turns[0].text.strip()
    assert discrepancy(play.episode) is None
    assert abrun.replay(result.path).differences == []
