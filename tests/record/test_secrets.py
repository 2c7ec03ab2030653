"""A secret reaches no file and no result, and the run is the one that would have been without it."""

import json
import os
import secrets
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from players.rig import PLAIN
from support.provider import REFUND, follower
from support.runs import REFUNDS, all_text, inject

import abrun
from abrun import Experiment, Limits, Result, UsageError
from abrun.commands import command_for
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
        ("OPENAI_API_KEY_OLD", "madeup99aa0123456789bbccddeeff0033"),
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
        ("agent --password '{}'", "hunter2"),
        ("DB_PASSWORD_OLD={} agent", "hunter2"),
        ("agent -H 'Authorization: Basic {}'", "bWFkZTp1cDEyMw=="),
        ("""agent '--config={{"api_key":"{}"}}'""", SECRET),
        ("""agent --config '{{"db": {{"password" : "{}", "port": 5}}}}'""", "hunter2"),
        ("""agent --config '{{"password": "{}"}}'""", "correct horse battery"),
        ('agent --config "{{\\"clientSecret\\": \\"{}\\"}}"', SECRET),
        ("""agent --config "{{'authToken': '{}'}}" """, SECRET),
        ("agent --set '{{token: {}, debug: true}}'", SECRET),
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
        """agent --api-key-file keys/a.txt --password-min 8 '{"max_tokens": 100, "key": "order_id"}'""",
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
        ("DB_PASSWORD_STAGING", "{}", "correct-horse"),
        ("API_TOKEN_PROD", "{}", SECRET),
        ("GEMINI_API_KEY2", "{}", SECRET),
        ("OPENAI_API_KEYS", "{},another-made-up-key", SECRET),
        ("KEY_VAULT_SECRET", "{}", "shop-staging-eu-west1"),
        ("UPSTREAM_AUTH", "Bearer {}", SECRET),
        ("SENTRY_DSN", "https://{}@errors.test/1", "0f1e2d3c4b5a69788796"),
    ],
)
def test_other_places_for_a_secret_in_the_environment(monkeypatch, variable, value, secret):
    monkeypatch.setenv(variable, value.format(secret))
    redact = Redactor()
    assert secret not in redact(f"it is {secret}")
    assert redact(once := redact(value.format(secret))) == once


def test_a_short_password_is_hidden_only_beside_its_name(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter")
    assert Redactor()("a hunter; DB_PASSWORD=hunter") == "a hunter; DB_PASSWORD=<secret:DB_PASSWORD>"


def test_a_secret_that_python_prints_is_redacted(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", secret := 'p@ss"w/ord\\CCCé99x')
    assert "CCC" not in Redactor()(f"{secret!r} {secret!a} {json.dumps(repr(secret))}")


def test_a_secret_that_a_stream_splits_is_redacted(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)
    body = "".join(f"data: {json.dumps({'content': SECRET[at : at + 8]})}\n\n" for at in range(0, 32, 8))
    parts = [json.loads(line[6:])["content"] for line in Redactor().in_stream(body).splitlines() if line]
    assert "".join(parts) == "<secret:SERVICE_TOKEN>"


def test_a_stream_hides_a_key_that_it_is_the_first_to_show():
    body = "".join(f"data: {json.dumps({'content': part})}\n\n" for part in (SHAPED[:9], SHAPED[9:], " é"))
    assert SHAPED[9:] not in Redactor().in_stream(body)


RANDOM = "madeup0123MADEUP4567madeup89MADEUPab"
KEYS = [
    *(prefix + RANDOM for prefix in ("github_pat_11AB_", "gho_", "ghs_", "glpat-", "npm_", "pypi-", "xai-")),
    *(prefix + RANDOM for prefix in ("sk-ant-api03-", "sk_live_", "rk_live_", "whsec_", "xoxe-1-", "ya29.")),
    "ASIA" + "MADEUP0123456789",
    f"eyJhbGciOiJub25lIn0.eyJzdWIiOiJtYWRlIHVwIn0.{RANDOM}",
]
IN_CONTEXT = [
    "-----BEGIN RSA PRIVATE KEY-----\n{0}\n{0}==\n-----END RSA PRIVATE KEY-----",
    '{{"apiKey": "{}"}}',
    "export SHOP_TOKEN_OLD='{}'",
    "aws_secret_access_key = {}",
    "Authorization: Basic {}",
    "https://shop.test/?client_secret={}",
]


@pytest.mark.parametrize("before", ["", "key: ", "\n", "\x1b[32m", "%20"])
def test_keys_of_known_shapes_are_found_wherever_they_stand(before):
    for text in (*KEYS, *(context.format(RANDOM) for context in IN_CONTEXT)):
        for spelled in (before + text, json.dumps(before + text), json.dumps(json.dumps(before + text))):
            redacted = Redactor().json({"result": spelled})
            assert "MADEUP" not in redacted["result"], spelled
            assert Redactor().json(redacted) is redacted
            if spelled.startswith('"'):
                json.loads(redacted["result"])


def test_ordinary_settings_and_text_stay(monkeypatch):
    variables = {
        "OPENAI_API_KEY_FILE": "/run/secrets/openai-2026",
        "API_KEY_HEADER": "X-Shop-Api-Key",
        "PASSWORD_RESET_SUBJECT": "Reset your password",
        "TOKEN_URL": "https://login.test/oauth2/v2/token",
        "TOKEN_MODEL": "gpt-4o-mini-2024-07-18",
        "TOKEN_EXPIRES": "2027-01-02T10:00:00Z",
        "AUTH_REGION": "ap-southeast-2",
        "AUTH_TENANT_ID": "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0",
        "SSH_AUTH_SOCK": "/tmp/ssh-XXa1b2c3/agent.1234",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    text = " ".join(variables.values()) + (
        ' {"next_page_token": "a1b2c3d4e5f6a7b8c9d0", "idempotency_key": "a1b2c3d4e5f6a7b8c9d0"}'
        " api_key=settings.openai_api_key_v2 Bearer YOUR_ACCESS_TOKEN_HERE task-0123456789abcdef0123456"
        " npm_package_dependencies_base64_js sk-learn-pipeline-with-scaler mia@shop.test http://shop.test:80/a"
    )
    assert Redactor()(text) == text


def test_keys_in_the_middle_of_a_long_result_reach_no_file(provider):
    keys = [f"ghp_{number:05}{RANDOM}" for number in range(1000)]
    padding = "lorem ipsum " * 10_000
    Path("refunds.py").write_text(
        REFUNDS.replace("18.5}", f'18.5, "log": {padding + " ".join(keys) + " " + padding!r}}}')
    )
    provider.script = follower(REFUND)
    result = inject(**provider.keywords, task="refunds.py")
    assert keys[500] in provider.requests[1]["messages"][-1]["content"]
    assert RANDOM not in all_text(result.path) and padding in all_text(result.path)
    assert abrun.replay(result.path, task="refunds.py").differences == []


def test_no_episode_is_given_the_key_that_another_was_issued(provider):
    class Portal:
        token, entered = "", False

        @abrun.tool(effect="write")
        def log_in(self) -> str:
            """Get a token."""
            self.token = f"sk-{secrets.token_hex(16)}"
            return self.token

        @abrun.tool(effect="write")
        def enter(self, token: str) -> str:
            """Use it."""
            self.entered = token == self.token
            return "tried"

    def script(failures):
        last = provider.body["messages"][-1]["content"]
        return [[("log_in", {})], [("enter", {"token": last})], "Done."][len(failures)]

    provider.script = script
    task = abrun.Task(prompt="Enter.", world=Portal, completed=lambda portal, answer: portal.entered)
    result = inject(**provider.keywords, task=task, injector="none", trials=5)
    assert result.comparisons[0].both_completed == 5


@pytest.mark.parametrize("file", [".env", ".env.local", "app/.env", "config/prod.env", "../.env"])
def test_what_a_program_prints_of_its_own_env_file_reaches_no_file(provider, here, monkeypatch, file):
    for folder in ("app", "config"):
        (here / "project" / folder).mkdir(parents=True)
    monkeypatch.chdir("project")
    Path(file).write_text(f'\ufeffexport SHOP_TOKEN="{SECRET}" # mine\r\nnot a line\r\nREGION=eu-west-1a\r\n')
    Path("app/main.sh").write_text(
        f"""{PLAIN} chat; grep -o 'made[^"]*\\|eu-.*a' "$ABRUN_PROJECT/{file}" | tee /dev/stderr"""
    )
    provider.script = follower(REFUND)
    options = {"agent": "sh app/main.sh --env-file config/prod.env", "check": "true", "arms": ["baseline"]}
    result = inject(**provider.keywords, **options, injector="none")
    assert "<secret:SHOP_TOKEN>\\neu-west-1a" in all_text(result.path)
    assert not leaks(SECRET, result)


def test_the_env_file_beside_an_experiments_file_is_read_from_any_folder(provider):
    Path("project").mkdir()
    Path("project/.env").write_text(f"SHOP_TOKEN={SECRET}")
    agent = f'{PLAIN} chat; cut -d= -f2 "$ABRUN_PROJECT"/.e*'
    keys = f"agent = {json.dumps(agent)}\ncheck = 'true'\ntrials = 1\ncontrols = false\ninjectors = 'none'"
    Path("project/plan.toml").write_text(f"{keys}\n[models]\nname = 'agent'\nbase_url = '{provider.url}/v1'")
    provider.script = follower(REFUND)
    result = abrun.run("project/plan.toml")
    assert "<secret:SHOP_TOKEN>" in all_text(result.path) and not leaks(SECRET, result)


def run_printed(command, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | variables
    return subprocess.run(["sh", "-c", command], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("argument", "variable", "value"),
    [
        (f"""'{{"api_key": "{SECRET}"}}'""", None, SECRET),
        (f"postgres://app:{SECRET}@db/shop", "DATABASE_URL", f"postgres://app:{SECRET}@db/shop"),
        (f"'Authorization: Bearer {SECRET}'", "SHOP_AUTH", f"Bearer {SECRET}"),
        (f'"it\'s {SECRET}"', "DB_PASSWORD", f"it's {SECRET}"),
        (f"postgres://app:a%2F{SECRET}@db/shop", "DB_PASSWORD", f"a/{SECRET}"),
    ],
    ids=["typed out", "inside a variable", "after a scheme", "with a quote", "escaped for a URL"],
)
def test_a_printed_command_that_held_a_secret_runs(provider, here, monkeypatch, argument, variable, value):
    if variable:
        monkeypatch.setenv(variable, value)
    provider.script = follower(REFUND)
    agent = f"echo {argument} >> {shlex.quote(str(here / 'given'))}; {PLAIN} chat"
    result = inject(**provider.keywords, agent=agent, check="true", arms=["baseline"], injector="none")
    assert not leaks(SECRET, result)
    (given,) = set(Path("given").read_text().splitlines())
    stored = abrun.replay(result.path).experiment
    for command in (result.command, command_for(stored)):  # A scan's commands are made like the second.
        Path("given").unlink()
        done = run_printed(command, **{variable or "API_KEY": value})
        assert done.returncode == 0, done.stderr
        assert set(Path("given").read_text().splitlines()) == {given}


def test_a_word_that_turns_out_to_be_a_key_is_read_from_a_variable(provider):
    provider.script = follower(REFUND)
    Path("agent.py").write_text(
        "import openai, sys\n"
        "client = openai.OpenAI(api_key=sys.argv[1])\n"
        "client.chat.completions.create(model='m', messages=[{'role': 'user', 'content': 'Hi'}])"
    )
    agent = f"{shlex.quote(sys.executable)} agent.py {SECRET}"
    result = inject(**provider.keywords, agent=agent, check="true", arms=["baseline"], injector="none")
    assert not leaks(SECRET, result)
    refusal = run_printed(result.command).stderr
    (variable,) = (word.strip(":") for word in refusal.split() if word.startswith("ABRUN_SECRET_"))
    assert run_printed(result.command, **{variable: SECRET}).returncode == 0
    assert [headers["authorization"] for headers in provider.headers] == [f"Bearer {SECRET}"] * 2


def test_an_import_error_is_redacted_by_the_env_file_beside_the_experiment():
    Path("project").mkdir()
    Path("project/.env").write_text(f"SHOP_TOKEN={SECRET}")
    Path("project/refunds.py").write_text("raise ValueError(open('project/.env').read().partition('=')[2])")
    Path("project/plan.toml").write_text("tasks = 'refunds.py'")
    with pytest.raises(UsageError, match="<secret:SHOP_TOKEN>") as refusal:
        abrun.run("project/plan.toml")
    assert SECRET not in str(refusal.value)
