"""Asks the agent of `agent.yaml` one question. The other recipes import from this file."""

import json
import subprocess
from typing import Any

Json = dict[str, Any]

# An error with one of these causes is scored. Any other says nothing of the agent.
AGENTS_OWN = {
    "deadline", "step_limit", "token_limit", "fuel_limit", "size_limit",
    "context_overflow", "policy_block", "agent_error",
}


def run_agent(question: str, config: str = "agent.yaml") -> Json:
    request = {"schema": 2, "config_path": config, "user_input": question}
    done = subprocess.run(
        ["nexus", "eval", "--inspect-mode", "--timeout=2m"],
        input=json.dumps(request).encode(),
        stdout=subprocess.PIPE,
    )
    response: Json = json.loads(done.stdout)
    if response["error"] and response["error"].get("cause") not in AGENTS_OWN:
        raise RuntimeError("{code}: {message}".format(**response["error"]))
    return response


if __name__ == "__main__":
    print(run_agent("What is the capital of France?")["final_assistant_message"])
