"""A provider's key reaches that provider, and no other server unless the user says so."""

import json
import re
from contextlib import suppress

import pytest
from aiohttp import web
from support.provider import KEY, Provider, serving
from support.routes import ROUTES, ask, settings_for, via
from support.runs import all_text, inject

from abrun import Limits, ModelSettings, UsageError, resume
from abrun.models.failures import ProviderError
from abrun.models.keys import PROVIDERS, key_for
from abrun.models.routes import route as route_for

HOMES = {
    "compatible": "OPENAI_BASE_URL",
    "gemini": "GOOGLE_GEMINI_BASE_URL",
    "litellm-anthropic": "ANTHROPIC_BASE_URL",
    "litellm-openai": "OPENAI_BASE_URL",
}
BEDROCK = "bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0"


@pytest.fixture(autouse=True)
def _no_cloud(monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    for name in ("PROFILE", "ACCESS_KEY_ID", "ROLE_ARN", "BEARER_TOKEN_BEDROCK", "WEB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(f"AWS_{name}", raising=False)
    for kind in ("RELATIVE", "FULL"):
        monkeypatch.delenv(f"AWS_CONTAINER_CREDENTIALS_{kind}_URI", raising=False)


@pytest.mark.parametrize("route", ROUTES)
class TestEveryRoute:
    @pytest.fixture(autouse=True)
    def _key(self, monkeypatch, route):
        monkeypatch.setenv(ROUTES[route][2], KEY)

    def test_another_server_gets_no_key_and_its_401_says_how(self, provider, route, here):
        provider.intercept = lambda *_: web.json_response({"error": {"message": "No key."}}, status=401)
        with pytest.raises(UsageError, match=f"--api-key-env {ROUTES[route][2]}"):
            inject(**via(provider, route))
        assert provider.headers
        assert KEY not in json.dumps(provider.headers)

    def test_a_key_that_is_named_goes_there(self, provider, route):
        ask(settings_for(provider, route, api_key_env=ROUTES[route][2]))
        assert KEY in provider.headers[0][ROUTES[route][3]]

    @pytest.mark.parametrize("also_given", [True, False])
    def test_the_server_in_the_providers_variable_gets_the_key(
        self, provider, route, monkeypatch, also_given
    ):
        url = via(provider, route)["base_url"]
        monkeypatch.setenv(HOMES[route], url)
        ask(settings_for(provider, route, base_url=url if also_given else None))
        assert KEY in provider.headers[0][ROUTES[route][3]]

    def test_a_redirect_takes_no_key_elsewhere(self, provider, route):
        with serving(Provider()) as other:
            provider.intercept = lambda _, r: web.Response(
                status=307, headers={"location": other.url + r.path}
            )
            with pytest.raises(ProviderError, match="307"):
                ask(settings_for(provider, route, api_key_env=ROUTES[route][2]))
        assert other.requests == []

    def test_headers_are_sent_and_never_stored(self, provider, route, monkeypatch, here):
        monkeypatch.setenv("TEAM", "from-a-variable")
        headers = {"X-Team": "Bearer $TEAM", "X-Plain": "written-out"}
        result = inject(model=settings_for(provider, route, headers=headers))
        assert {(h["x-team"], h["x-plain"]) for h in provider.headers} == {
            ("Bearer from-a-variable", "written-out")
        }
        stored = all_text(result.path)
        assert ("$TEAM" in stored, "from-a-variable" in stored, "written-out" in stored) == (
            True,
            False,
            False,
        )

    def test_resume_asks_for_a_header_that_was_written_out(self, provider, route, monkeypatch):
        stopped = inject(model=settings_for(provider, route, headers={"X-Title": "my app"}), max_requests=2)
        with pytest.raises(UsageError, match="header X-Title was not stored") as refusal:
            resume(stopped.path, limits=Limits(max_requests=99))
        monkeypatch.setenv(re.search(r"Set (\w+) to it", str(refusal.value))[1], "my app")
        assert resume(stopped.path, limits=Limits(max_requests=99)).state == "finished"
        assert {headers["x-title"] for headers in provider.headers} == {"my app"}

    def test_a_missing_key_is_named(self, route, monkeypatch):
        monkeypatch.delenv(ROUTES[route][2])
        with pytest.raises(UsageError, match=ROUTES[route][2]):
            route_for(ModelSettings(name=ROUTES[route][0]))


@pytest.mark.parametrize(
    "name",
    ["groq", "deepseek", "openrouter", "mistral", "xai", "cerebras", "deepinfra", "hosted_vllm", "lm_studio"],
)
def test_other_providers_keys_stay_home_too(provider, monkeypatch, name):
    for variable in ("OPENAI_API_KEY", *([] if "_" in name else [f"{name.upper()}_API_KEY"])):
        monkeypatch.setenv(variable, KEY)
    assert ask(ModelSettings(name=f"{name}/some-model", base_url=f"{provider.url}/v1")).calls
    assert KEY not in json.dumps(provider.headers)


@pytest.mark.parametrize("name", ["groq", "openrouter", "cerebras"])
def test_other_providers_get_their_own_key(provider, monkeypatch, name):
    monkeypatch.setenv(f"{name.upper()}_API_KEY", KEY)
    monkeypatch.setenv(f"{name.upper()}_API_BASE", f"{provider.url}/v1")
    ask(ModelSettings(name=f"{name}/some-model"))
    assert provider.headers[0]["authorization"] == f"Bearer {KEY}"


def test_anthropics_token_stays_home(provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    ask(settings_for(provider, "litellm-anthropic"))
    assert KEY not in json.dumps(provider.headers)


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("https://api.openai.com/v1", True),
        ("https://EU.api.openai.com:443/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example.test/v1", False),
        ("https://example.test/api.openai.com", False),
    ],
)
def test_which_urls_are_openais(monkeypatch, url, sent):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert bool(key_for(ModelSettings(name="openai/x", base_url=url), PROVIDERS["openai"]).value) is sent


@pytest.mark.parametrize("variable", ["AZURE_API_KEY", "AZURE_OPENAI_API_KEY", "AZURE_AD_TOKEN"])
def test_azure_needs_only_a_credential_and_a_base_url(provider, monkeypatch, variable):
    monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv("OPENAI_API_KEY", "openai-made-up")
    assert ask(ModelSettings(name="azure/gpt-4o", base_url=provider.url)).calls
    assert KEY in json.dumps(provider.headers)
    assert "openai-made-up" not in json.dumps(provider.headers)


@pytest.mark.parametrize("source", ["bearer token", "default profile"])
def test_bedrock_takes_any_aws_credential(provider, monkeypatch, tmp_path, source):
    monkeypatch.setenv("AWS_REGION_NAME", "us-east-1")
    if source == "bearer token":
        monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", KEY)
    else:
        (tmp_path / "credentials").write_text(
            f"[default]\naws_access_key_id={KEY}\naws_secret_access_key=x\n"
        )
    assert ask(ModelSettings(name=BEDROCK, base_url=provider.url)).calls
    assert KEY in provider.headers[0]["authorization"]
    assert "cachePoint" in json.dumps(provider.requests)


def test_azure_without_credentials_sends_nothing(provider):
    with pytest.raises(ProviderError, match="AZURE_API_KEY") as raised:
        ask(ModelSettings(name="azure/gpt-4o", base_url=provider.url))
    assert (raised.value.kind, provider.requests) == ("key", [])


def test_bedrock_without_credentials_sends_nothing(provider, monkeypatch):
    monkeypatch.setenv("AWS_REGION_NAME", "us-west-2")
    with pytest.raises(ProviderError, match="credentials") as raised:
        ask(ModelSettings(name=BEDROCK, base_url=provider.url))
    assert (raised.value.kind, provider.requests) == ("key", [])


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("azure", "/openai/v1"),
        ("azure_ai", ""),
        ("litellm_proxy", ""),
        ("custom_openai", ""),
        ("llamafile", ""),
    ],
)
def test_openais_key_is_no_fallback_for_a_deployment(provider, monkeypatch, name, path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with suppress(ProviderError, UsageError):
        ask(ModelSettings(name=f"{name}/gpt-4o", base_url=provider.url + path))
    assert KEY not in json.dumps(provider.headers)
