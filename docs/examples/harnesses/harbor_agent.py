"""An agent for Harbor. Nexus and the key stay on the host, and commands go to the task's container.

    PYTHONPATH=. harbor run --path tasks --agent harbor_agent:Nexus --model openai/gpt-5

The container needs `bash` and `timeout`. Leave the shell and file tools out of `agent.yaml`, since
they would not see it. A task's MCP servers and skills are ignored. Every attempt sends the same
request, so give each its own NEXUS_EVAL_RECORD. This is untested with Docker or a cloud sandbox.
"""

import json
import shlex
import subprocess

from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import ApiError
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

from nexus_session import Session
from run_agent import Json

BASH = {
    "name": "bash",
    "description": "Runs a command in a new shell, for 10 minutes at most.",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
}


class Nexus(BaseAgent):
    capabilities = AgentCapabilities(atif=True)

    @staticmethod
    def name() -> str:
        return "nexus"

    def version(self) -> str:
        return subprocess.check_output(["nexus", "--version"], text=True).split()[1]

    async def setup(self, environment: BaseEnvironment) -> None:
        pass

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        async def call_tool(call: Json) -> tuple[str, bool]:
            command = call["arguments"].get("command")
            if not isinstance(command, str):
                return "`command` must be a string.", True
            # Harbor's own `timeout_sec` raises, which would end the trial.
            done = await environment.exec(f"timeout 600 bash -c {shlex.quote(command)}")
            output = ((done.stdout or "") + (done.stderr or ""))[-30_000:]
            return (f"{output}\nexit status {done.return_code}", True) if done.return_code else (output, False)

        request = {
            "config_path": "agent.yaml",
            "model": self.model_name,
            "user_input": instruction,
            "tools": [BASH],
            "metadata": {"id": environment.environment_name},
        }
        # Harbor cancels this method at the task's own deadline.
        session = Session(request, timeout="24h")
        try:
            await session.run(call_tool)
        except RuntimeError as error:
            # Harbor counts the reward after an exception that it does not know.
            raise ApiError(str(error)) from error
        finally:
            if (response := session.response) and response["trajectory"]:
                (self.logs_dir / "trajectory.json").write_text(json.dumps(response["trajectory"]))
                context.n_input_tokens = response["tokens"]["input"]
                context.n_cache_tokens = response["tokens"]["cached"]
                context.n_output_tokens = response["tokens"]["output"]
                context.cost_usd = response["cost_usd"]
