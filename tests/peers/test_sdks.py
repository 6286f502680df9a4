"""nexus and the vendor's own SDK get the same variables and the same script, and must send the same requests."""

import json
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import anthropic
import loops
import openai
import pytest
import replies
import trustme
from agent import ANSWER, Agent
from azure.identity import EnvironmentCredential, get_bearer_token_provider
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from comparison import differences
from google import genai
from loops import Task
from script import TOKEN, Received, Script

KEY = "not-a-real-key"


@dataclass(frozen=True)
class Route:
    """One API on one platform, with one kind of credential."""

    model: str
    replies: replies.Model
    # `{url}` stands for the script's.
    variables: dict[str, str]
    sdk: Callable[[Task], str]
    settings: dict[str, str] = field(default_factory=dict)

    @property
    def vendor(self) -> str:
        vendors: dict[replies.Model, str] = {replies.messages: "anthropic", replies.gemini: "gemini"}
        return vendors.get(self.replies, "openai")


def azure_v1() -> openai.OpenAI:
    return openai.OpenAI(base_url=os.environ["AZURE_OPENAI_ENDPOINT"] + "/openai/v1", api_key=entra())


def entra() -> Callable[[], str]:
    credential = EnvironmentCredential(disable_instance_discovery=True)
    return get_bearer_token_provider(credential, "https://cognitiveservices.azure.com/.default")


def gemini_v1beta(task: Task) -> str:
    """The SDK's own default is `v1`, which lacks the `-latest` aliases."""
    return loops.gemini(genai.Client(http_options={"api_version": "v1beta"}), task)


def gemini_on_vertex(task: Task) -> str:
    """Once its address is moved, the SDK no longer takes these two from its variables."""
    project, location = os.environ["GOOGLE_CLOUD_PROJECT"], os.environ["GOOGLE_CLOUD_LOCATION"]
    client = genai.Client(vertexai=True, project=project, location=location, http_options={"api_version": "v1beta1"})
    return loops.gemini(client, task)


OPENAI = {"OPENAI_BASE_URL": "{url}/v1", "OPENAI_API_KEY": KEY}
AZURE = {"AZURE_OPENAI_ENDPOINT": "{url}"}
DATED_AZURE = AZURE | {"OPENAI_API_VERSION": "2025-04-01-preview"}
APPLICATION = {
    "AZURE_AUTHORITY_HOST": "{url}",
    "AZURE_TENANT_ID": "a-tenant",
    "AZURE_CLIENT_ID": "a-client",
    "AZURE_CLIENT_SECRET": KEY,
}
BEDROCK = {"ANTHROPIC_BEDROCK_BASE_URL": "{url}", "AWS_REGION": "eu-west-1"}
AWS_KEYS = {"AWS_ACCESS_KEY_ID": "AKIANOTAREALKEY", "AWS_SECRET_ACCESS_KEY": KEY, "AWS_SESSION_TOKEN": TOKEN}
CLAUDE_ON_VERTEX = {
    "ANTHROPIC_VERTEX_BASE_URL": "{url}/v1",
    "ANTHROPIC_VERTEX_PROJECT_ID": "p",
    "CLOUD_ML_REGION": "eu",
}
GEMINI_ON_VERTEX = {"GOOGLE_VERTEX_BASE_URL": "{url}", "GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": "global"}
SERVICE_ACCOUNT = {"GOOGLE_APPLICATION_CREDENTIALS": "account.json"}

ROUTES = {
    "openai-responses": Route("gpt-5.6", replies.responses, OPENAI, lambda it: loops.responses(openai.OpenAI(), it)),
    "openai-chat": Route(
        "gpt-5", replies.chat_completions, OPENAI, lambda it: loops.chat_completions(openai.OpenAI(), it)
    ),
    "azure-key": Route(
        "gpt-5",
        replies.chat_completions,
        DATED_AZURE | {"AZURE_OPENAI_API_KEY": KEY},
        lambda it: loops.chat_completions(openai.AzureOpenAI(), it),
        {"auth_mode": "azure_key"},
    ),
    "azure-token": Route(
        "gpt-5.6",
        replies.responses,
        DATED_AZURE | {"AZURE_OPENAI_AD_TOKEN": TOKEN},
        lambda it: loops.responses(openai.AzureOpenAI(), it),
        {"auth_mode": "azure_aad"},
    ),
    "azure-application": Route(
        "gpt-5.6",
        replies.responses,
        AZURE | APPLICATION,
        lambda it: loops.responses(azure_v1(), it),
        {"auth_mode": "azure_aad"},
    ),
    "anthropic-key": Route(
        "claude-opus-5-5",
        replies.messages,
        {"ANTHROPIC_BASE_URL": "{url}", "ANTHROPIC_API_KEY": KEY},
        lambda it: loops.messages(anthropic.Anthropic(), it),
    ),
    "anthropic-bearer": Route(
        "claude-opus-5-5",
        replies.messages,
        {"ANTHROPIC_BASE_URL": "{url}", "ANTHROPIC_AUTH_TOKEN": TOKEN},
        lambda it: loops.messages(anthropic.Anthropic(), it),
    ),
    "bedrock-bearer": Route(
        "eu.anthropic.claude-opus-5-5-v1:0",
        replies.messages,
        BEDROCK | {"AWS_BEARER_TOKEN_BEDROCK": TOKEN},
        lambda it: loops.messages(anthropic.AnthropicBedrock(), it),
        {"auth_mode": "bedrock"},
    ),
    "bedrock-sigv4": Route(
        "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/a1b2",
        replies.messages,
        BEDROCK | AWS_KEYS,
        lambda it: loops.messages(anthropic.AnthropicBedrock(), it),
        {"auth_mode": "bedrock"},
    ),
    "vertex-claude-account": Route(
        "claude-opus-5-5@20261001",
        replies.messages,
        CLAUDE_ON_VERTEX | SERVICE_ACCOUNT,
        lambda it: loops.messages(anthropic.AnthropicVertex(), it),
        {"auth_mode": "vertex"},
    ),
    "vertex-claude-token": Route(
        "claude-opus-5-5",
        replies.messages,
        CLAUDE_ON_VERTEX | {"GOOGLE_OAUTH_ACCESS_TOKEN": TOKEN},
        lambda it: loops.messages(anthropic.AnthropicVertex(access_token=TOKEN), it),
        {"auth_mode": "vertex"},
    ),
    "gemini": Route(
        "gemini-3.5-flash", replies.gemini, {"GOOGLE_GEMINI_BASE_URL": "{url}", "GEMINI_API_KEY": KEY}, gemini_v1beta
    ),
    "vertex-gemini-account": Route(
        "gemini-3.5-flash",
        replies.gemini,
        GEMINI_ON_VERTEX | SERVICE_ACCOUNT | {"GOOGLE_CLOUD_QUOTA_PROJECT": "billed"},
        gemini_on_vertex,
        {"auth": "vertex"},
    ),
}


@pytest.fixture
def script(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Script]:
    monkeypatch.chdir(tmp_path)
    for name in ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"]:
        monkeypatch.setenv(name, "authority.pem")
    with Script(Path("authority.pem")) as server:
        account = {
            "type": "service_account",
            "client_email": "evals@p.test",
            "private_key_id": "key-1",
            "private_key": trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode(),
            "token_uri": f"{server.url}/token",
        }
        Path("account.json").write_text(json.dumps(account))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def botocores_signature(request: Received) -> str:
    names = request.headers["authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
    url = f"https://{request.headers['host']}{request.path}"
    same = AWSRequest("POST", url, {name: request.headers[name] for name in names}, request.body)
    same.context["timestamp"] = request.headers["x-amz-date"]
    signer = SigV4Auth(Credentials(*AWS_KEYS.values()), "bedrock", BEDROCK["AWS_REGION"])
    return signer.signature(signer.string_to_sign(same, signer.canonical_request(same)), same)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_same_requests(route: Route, stream: bool, script: Script, monkeypatch: pytest.MonkeyPatch) -> None:
    script.model = route.replies
    for name, value in route.variables.items():
        monkeypatch.setenv(name, value.format(url=script.url))
    role = {"max_tokens": loops.MAX_TOKENS, "reasoning_effort": "high"}
    run = Agent(route.vendor, route.model, {}, {**route.settings, "stream": stream}, role).run()
    run.assert_solved()
    ours = script.take_received()

    assert route.sdk(Task(route.model, run.tool, run.result, stream)) == ANSWER
    for request, sdks in zip(ours, script.take_received(), strict=True):
        assert not (found := differences(request, sdks)), str(found)
        if "x-amz-date" in sdks.headers:
            assert request.headers["authorization"].endswith(f"Signature={botocores_signature(request)}")
