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


ASKS_TWO = """
import json, os, urllib.request
def post(path, variable, **body):
    headers = {"authorization": f"Bearer {os.environ[variable]}"}
    url = os.environ["ABRUN_GATEWAY_URL"] + path
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
hello = [{"role": "user", "content": "Hello."}]
post("/v1/moderations", "OPENAI_API_KEY", input="Hello.")
post("/v1/messages", "ANTHROPIC_API_KEY", model="m", messages=hello)
post("/v1/chat/completions", "OPENAI_API_KEY", model="m", messages=hello)
"""
NAMED = {"name": "agent", "api_key_env": "MY_KEY", "headers": {"x-team": "made-up-team"}}


def test_a_named_key_goes_to_only_one_of_a_programs_providers(inject, homes, here, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-for-openai")
    (here / "two.py").write_text(ASKS_TWO)
    inject(f"{PYTHON} two.py", "none", None, models=NAMED)
    assert (keys_at(homes["anthropic"]), keys_at(homes["openai"])) == ({KEY}, {"made-up-for-openai"})
    assert ["x-team" in homes[name].seen[-1].headers for name in ("anthropic", "openai")] == [True, False]


def test_one_providers_usual_key_goes_to_no_other_even_if_it_is_named(inject, homes, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    inject(f"{PLAIN} chat keyed", "none", None, models=NAMED | {"api_key_env": "ANTHROPIC_API_KEY"})
    assert keys_at(homes["openai"]) == {"EMPTY"}


def test_a_programs_named_key_does_not_go_to_the_judges_provider(inject, homes, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    monkeypatch.setenv("GEMINI_API_KEY", "made-up-for-gemini")
    homes["gemini"].script = lambda _: ["done"]
    inject(
        f"{PLAIN} chat keyed injectable quitter; echo Done.", "error", models=NAMED, judge="gemini-2.5-flash"
    )
    sent = {(each.headers["x-goog-api-key"], "x-team" in each.headers) for each in homes["gemini"].seen}
    assert (sent, keys_at(homes["openai"])) == ({("made-up-for-gemini", False)}, {KEY})


def test_an_arms_own_server_is_refused_in_its_env_and_taken_from_its_model(inject, upstream, homes):
    arm = {
        "agent": f"{PLAIN} chat keyed",
        "env": {"OPENAI_BASE_URL": f"{upstream.url}/v1", "OPENAI_API_KEY": KEY},
    }
    with pytest.raises(abrun.UsageError, match="sets OPENAI_BASE_URL in its `env`"):
        inject(None, "none", None, arms=[arm], models=NO_SERVER_GIVEN)
    arm["model"] = {"name": "agent", "base_url": upstream.url}
    inject(None, "none", None, arms=[arm], models=NO_SERVER_GIVEN)
    assert (keys_at(homes["openai"]), keys_at(upstream)) == (set(), {KEY})
