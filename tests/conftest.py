import os
from pathlib import Path

import pytest

# No test may reach a hosted provider: litellm is offline, and no real key is in the environment.
os.environ.update(LITELLM_OFFLINE_MODE="true", LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_MODE="PRODUCTION")
for name in list(os.environ):
    if name.endswith(("_API_KEY", "_AUTH_TOKEN", "_BASE_URL", "_API_BASE")):
        del os.environ[name]

from hypothesis import settings  # noqa: E402
from support.provider import no_waits  # noqa: E402, F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Other projects' recorded traffic and transcripts, which stay outside this repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is missing")
    return folder


@pytest.fixture
def provider():
    """A scripted model on a loopback server."""
    from support.provider import Provider, serving

    with serving(Provider()) as running:
        yield running


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
