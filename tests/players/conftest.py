import pytest
from guard.rig import PATHS, Upstream, serving
from players.rig import follower, play


@pytest.fixture
def upstream():
    with serving(Upstream(script=follower())) as running:
        yield running


@pytest.fixture(params=PATHS)
def wire(request):
    return request.param


@pytest.fixture
def inject(upstream, here, monkeypatch):
    """One trial in this process, from an empty folder that is also the user's home."""
    monkeypatch.setenv("HOME", str(here))
    monkeypatch.setattr("abrun.players.program.reach._PATIENCE_SECONDS", 0.05)
    return lambda *arguments, **settings: play(upstream, here, *arguments, **settings)
