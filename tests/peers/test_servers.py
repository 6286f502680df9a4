"""A real model solves the task: through llama.cpp, and through LiteLLM's proxy in front of it."""

import json
from collections.abc import Iterator
from pathlib import Path

import pytest
from agent import REPOSITORY, Agent
from processes import serving

HOME = REPOSITORY / "target" / "peers"
KEY = "sk-not-a-real-key"
ROLE = {"max_tokens": 64, "temperature": 0}

pytestmark = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def llama() -> Iterator[str]:
    template = Path(__file__).with_name("chat.jinja")
    command: list[str | Path] = [HOME / "llama/bin/llama-server", "--model", HOME / "model.gguf", "--api-key", KEY]
    command += ["--jinja", "--chat-template-file", template, "--ctx-size", "2048", "--parallel", "1"]
    with serving(command, "/health") as url:
        yield url


@pytest.fixture(scope="module")
def litellm(llama: str, tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    upstream = {"model": "openai/small", "api_base": f"{llama}/v1", "api_key": KEY}
    config = tmp_path_factory.mktemp("litellm") / "config.yaml"
    config.write_text(json.dumps({"model_list": [{"model_name": "small", "litellm_params": upstream}]}))
    command: list[str | Path] = [HOME / "litellm/bin/litellm", "--config", config]
    with serving(command, "/health/liveliness", LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_MASTER_KEY=KEY) as url:
        yield url


@pytest.mark.parametrize("api", ["responses", "chat_completions"])
def test_llama_as_openai(llama: str, api: str, stream: bool) -> None:
    variables = {"OPENAI_BASE_URL": f"{llama}/v1", "OPENAI_API_KEY": KEY}
    Agent("openai", "small", variables, {"api": api, "stream": stream}, ROLE).run().assert_solved()


def test_llama_as_anthropic(llama: str, stream: bool) -> None:
    variables = {"ANTHROPIC_BASE_URL": llama, "ANTHROPIC_API_KEY": KEY}
    Agent("anthropic", "small", variables, {"stream": stream}, ROLE).run().assert_solved()


def test_litellm_as_gemini(litellm: str, stream: bool) -> None:
    variables = {"GOOGLE_GEMINI_BASE_URL": litellm, "GEMINI_API_KEY": KEY}
    Agent("gemini", "small", variables, {"stream": stream}, ROLE).run().assert_solved()


def test_litellm_as_azure(litellm: str, stream: bool) -> None:
    variables = {"AZURE_OPENAI_ENDPOINT": litellm, "AZURE_OPENAI_API_KEY": KEY, "OPENAI_API_VERSION": "2024-10-21"}
    Agent("openai", "small", variables, {"auth_mode": "azure_key", "stream": stream}, ROLE).run().assert_solved()
