"""A program's requests and keys go only to the server that they are meant for."""

from dataclasses import replace

import pytest
from guard.rig import KEY, Upstream, serving
from players.rig import PLAIN, PYTHON, follower

import abrun
from abrun.models.keys import PROVIDERS

NO_SERVER_GIVEN = {"name": "agent"}
LOADS_DOTENV = f"{PYTHON} -m dotenv run --no-override -- {PLAIN} chat keyed"


@pytest.fixture(autouse=True)
def homes(monkeypatch):
    """Each provider's usual server, on loopback."""
    with (
        serving(Upstream(script=follower())) as openai,
        serving(Upstream(script=follower())) as anthropic,
        serving(Upstream(script=follower())) as gemini,
    ):
        servers = {"openai": openai, "anthropic": anthropic, "gemini": gemini}
        for name, server in servers.items():
            monkeypatch.setitem(PROVIDERS, name, replace(PROVIDERS[name], url=server.url))
        yield servers


def keys_at(server):
    return {request.headers.get("authorization", "").removeprefix("Bearer ") for request in server.seen}


def test_a_key_in_dotenv_goes_only_to_the_server_beside_it(inject, upstream, homes, here, monkeypatch):
    (here / ".env").write_text(f"OPENAI_BASE_URL={upstream.url}/v1\nOPENAI_API_KEY={KEY}\n")
    with pytest.raises(abrun.UsageError, match="Export OPENAI_BASE_URL"):
        inject(LOADS_DOTENV, "none", None, models=NO_SERVER_GIVEN)
    assert inject(f"{PLAIN} messages", "none", None, models=NO_SERVER_GIVEN).episodes(clean=True)[0].completed
    monkeypatch.setenv("OPENAI_BASE_URL", f"{upstream.url}/v1")
    inject(LOADS_DOTENV, "none", None, models=NO_SERVER_GIVEN)
    assert (keys_at(homes["openai"]), keys_at(upstream)) == (set(), {KEY})


def test_dotenv_may_name_the_usual_server(inject, homes, here):
    (here / ".env").write_text(f"OPENAI_BASE_URL={homes['openai'].url}/v1\nOPENAI_API_KEY={KEY}\n")
    inject(LOADS_DOTENV, "none", None, models=NO_SERVER_GIVEN)
    assert keys_at(homes["openai"]) == {KEY}
