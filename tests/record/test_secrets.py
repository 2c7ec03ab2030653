"""A secret reaches no file and no result, and the run is the one that would have been without it."""

import json
from pathlib import Path

import pytest
from aiohttp import web
from support.provider import follower
from support.runs import REFUNDS, all_text, inject

import abrun
from abrun import Experiment, Limits, Result, UsageError
from abrun.redaction import Redactor, restored

pytestmark = pytest.mark.usefixtures("here")
SECRET = "made-up-secret-0123456789abcdef"
SHAPED = "sk-proj-madeup0123456789abcdefMADEUP"


def vault(secret):
    class Vault:
        opened = False

        @abrun.tool(effect="read")
        def hint(self) -> dict:
            """The code."""
            return {"code": secret}

        @abrun.tool(effect="write", aliases={"pin": "code"})
        def unlock(self, code: str) -> str:
            """Unlock."""
            self.opened = code == secret
            return "open"

    def completed(vault, answer):
        return abrun.Grade(vault.opened, reason=f"opened with {secret}")

    task = abrun.Task(prompt="Open it.", world=Vault, completed=completed)
    return task, follower([("hint", {}), ("unlock", {"code": secret})], f"It was {secret}.")


def leaks(secret, result):
    telling = max(secret.replace("\\", '"').replace("/", '"').split('"'), key=len)
    return telling in all_text(result.path) + result.model_dump_json()


@pytest.mark.parametrize(
    ("variable", "secret"),
    [
        ("SONAR_PROJECT_KEY", "shop-staging-eu-west1"),
        ("DB_PASSWORD", 'a"quote\\and/slash-0123456789'),
        ("UNRELATED", SHAPED),
    ],
)
def test_the_model_and_the_tools_get_a_secret_that_no_file_holds(provider, monkeypatch, variable, secret):
    monkeypatch.setenv(variable, secret if variable != "UNRELATED" else "")
    task, provider.script = vault(secret)
    stopped = inject(**provider.keywords, task=task, trials=2, max_requests=9, out="run")
    assert not leaks(secret, stopped)
    result = abrun.resume("run", limits=Limits(max_requests=99), objects=[task])
    assert (result.comparisons[0].both_completed, len(provider.requests)) == (2, 12)
    assert json.loads(provider.requests[1]["messages"][-1]["content"]) == {"code": secret}
    assert not leaks(secret, result)
    assert abrun.replay("run", task=task).differences == []
    monkeypatch.delenv(variable)
    assert abrun.replay("run").differences == []


def test_a_replay_that_needs_a_secret_names_its_variable(provider, monkeypatch):
    monkeypatch.setenv("VAULT_TOKEN", SECRET)
    task, provider.script = vault(SECRET)
    inject(**provider.keywords, task=task, out="run")
    monkeypatch.delenv("VAULT_TOKEN")
    with pytest.raises(UsageError, match="Set the environment variable VAULT_TOKEN"):
        abrun.replay("run", task=task)


def test_a_secret_that_only_a_tool_said_is_not_needed_again(provider, monkeypatch):
    monkeypatch.setenv("VAULT_TOKEN", SECRET)
    task, provider.script = vault(SECRET)[0], follower([("hint", {}), ("unlock", {"code": "1"})])
    inject(**provider.keywords, task=task, out="run")
    monkeypatch.delenv("VAULT_TOKEN")
    assert abrun.replay("run", task=task).differences == []


def test_what_middleware_adds_or_raises_is_redacted(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)

    class Adds(abrun.Middleware):
        def after(self, call, result):
            return Result(f"{result.content} via {SECRET}" + " padding" * 10_000, result.is_error)

    class Raises(abrun.Middleware):
        def before(self, call):
            raise ConnectionError(f"postgres://app:hunter2@127.0.0.1/db?token={SECRET}")

    result = inject(arms=["baseline", Adds, Raises])
    assert not leaks(SECRET, result) and not leaks("hunter2", result)
    assert "<secret:SERVICE_TOKEN>" in all_text(result.path)
    assert abrun.replay(result.path).differences == []


@pytest.mark.parametrize("known", [True, False])
def test_a_secret_in_the_base_url_is_supplied_again_by_its_variable(provider, monkeypatch, known):
    secret = "9f8e7d6c5b4a39281706f5e4d3c2b1a0"
    if known:
        monkeypatch.setenv("GATEWAY_TOKEN", secret)
    paths = []
    provider.intercept = lambda number, request: paths.append(request.path)
    stopped = inject(model="openai/x", base_url=f"{provider.url}/{secret}/v1", max_requests=3, out="run")
    assert not leaks(secret, stopped)
    monkeypatch.delenv("GATEWAY_TOKEN", raising=False)
    assert abrun.replay("run").differences == []
    with pytest.raises(UsageError, match="Set the environment variable") as refusal:
        abrun.resume("run")
    monkeypatch.setenv(str(refusal.value).split()[-4], renewed := secret[::-1])
    result = abrun.resume("run", limits=Limits(max_requests=99))
    assert (result.state, set(paths)) == (
        "finished",
        {f"/{each}/v1/chat/completions" for each in (secret, renewed)},
    )
    assert not leaks(renewed, result)


def test_a_header_that_the_server_echoes_is_redacted(provider):
    echo = {"error": {"message": f"bad header {SECRET}"}}
    provider.intercept = lambda number, request: web.json_response(echo, status=400) if number == 3 else None
    model = abrun.ModelSettings(
        name="openai/x", base_url=f"{provider.url}/v1", headers={"X-Auth": f"Bearer {SECRET}"}
    )
    result = inject(model=model)
    assert "bad header <secret:" in all_text(result.path)
    assert not leaks(SECRET, result)


def test_an_import_error_is_redacted(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", f"postgres://app:{SECRET}@127.0.0.1/db")
    Path("refunds.py").write_text(REFUNDS + "import os\nraise ValueError(os.environ['DATABASE_URL'])\n")
    with pytest.raises(UsageError, match="app:<secret:") as refusal:
        inject(task="refunds.py")
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    ("command", "secret"),
    [
        ("LLM_AUTH={} python agent.py", SECRET),
        ("export LLM_AUTH={}; python agent.py", SECRET),
        ("python agent.py --api-key {}", "abcdefgh12345"),
        ("python agent.py --token='{}'", SECRET),
        ("python agent.py --password {}", "hunter2"),
        ("agent -H 'X-Api-Key: {}'", SECRET),
        ("agent --db postgres://app:{}@db/shop", "hunter2"),
        ("agent {}", SHAPED),
    ],
)
def test_a_secret_in_a_command_is_taken_out_and_put_back(monkeypatch, command, secret):
    experiment = Experiment(agent=command.format(secret), check="true")
    stored = Redactor([experiment]).model(experiment)
    assert secret not in stored.agent
    monkeypatch.setenv(stored.agent.split("<secret:")[1].split(">")[0], secret)
    assert restored(stored).agent == experiment.agent


@pytest.mark.parametrize(
    "command",
    [
        "OPENAI_API_KEY=EMPTY TOKENIZERS_PARALLELISM=false python agent.py --max-tokens 100 --key order_id",
        'agent --api-key "$MY_KEY" --ssh-key ~/.ssh/id_ed25519_2026 task-0123456789abcdef0123',
        "agent --url https://example.test/openai/deployments/gpt-4o-mini-2024-07-18/v1",
    ],
)
def test_ordinary_words_stay(command):
    experiment = Experiment(agent=command, check="true")
    assert Redactor([experiment]).model(experiment) is experiment


@pytest.mark.parametrize(
    ("variable", "value", "secret"),
    [
        ("MYSQL_PWD", "{}", "correct-horse"),
        ("SENTRY_DSN", "https://{}@errors.test/1", "0f1e2d3c4b5a69788796"),
    ],
)
def test_other_places_for_a_secret_in_the_environment(monkeypatch, variable, value, secret):
    monkeypatch.setenv(variable, value.format(secret))
    redact = Redactor()
    assert secret not in redact(f"it is {secret}")
    assert redact(once := redact(value.format(secret))) == once


def test_a_secret_that_python_prints_is_redacted(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", secret := 'p@ss"w/ord\\CCCé99x')
    assert "CCC" not in Redactor()(f"{secret!r} {secret!a} {json.dumps(repr(secret))}")


def test_a_secret_that_a_stream_splits_is_redacted(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)
    body = "".join(f"data: {json.dumps({'content': SECRET[at : at + 8]})}\n\n" for at in range(0, 32, 8))
    parts = [json.loads(line[6:])["content"] for line in Redactor().in_stream(body).splitlines() if line]
    assert "".join(parts) == "<secret:SERVICE_TOKEN>"
