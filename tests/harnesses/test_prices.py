"""The built-in prices, against LiteLLM's own sums."""

import os

import pytest

import model as scripted
from model import Model, say
from programs import ask, write_config

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

from litellm.cost_calculator import cost_per_token


@pytest.mark.parametrize("name", ["gpt-4.1", "gpt-5.6", "claude-opus-5-5", "claude-haiku-5-5", "gemini/gemini-2.5-pro"])
@pytest.mark.parametrize("prompt", [5_000, 100_000, 300_000])
def test_a_call_costs_what_litellm_says(model: Model, monkeypatch: pytest.MonkeyPatch, name: str, prompt: int) -> None:
    usage = {"prompt_tokens": prompt, "completion_tokens": 700, "prompt_tokens_details": {"cached_tokens": 4_000}}
    monkeypatch.setattr(scripted, "USAGE", usage)
    write_config({"nexus.llm.openai": {"api": "chat_completions"}})
    model.scripts = {"Count": [say("Done.")]}
    response = ask({"user_input": "Count.", "model": "openai/" + name.removeprefix("gemini/")})
    expected = cost_per_token(name, prompt_tokens=prompt, completion_tokens=700, cache_read_input_tokens=4_000)
    assert response["cost_usd"] == pytest.approx(sum(expected))
