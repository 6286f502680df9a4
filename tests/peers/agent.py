"""The one task of every check: read a file with a tool, and say what it holds."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
NEXUS = REPOSITORY / os.environ.get("NEXUS_TEST_BINARY", "target/debug/nexus")

SYSTEM = "Be brief."
PROMPT = "Read fruit.txt"
TOOL = "read_file"
ARGUMENTS = {"path": "fruit.txt"}
CONTENT = "banana"
ANSWER = "It says banana."


@dataclass(frozen=True)
class Tool:
    """As the agent describes it to a model."""

    description: str
    parameters: dict[str, object]


@dataclass(frozen=True)
class Run:
    answer: str
    error: str | None
    calls: list[tuple[str, object]]
    tokens: tuple[int, int]
    warnings: str
    tool: Tool
    # What the tool gave the model, if it ran.
    result: str
    failed_attempts: int

    def assert_solved(self) -> None:
        """At the first attempt, so that no retry or lesson hides a request that the peer refused."""
        assert (self.error, self.warnings, self.failed_attempts) == (None, "", 0)
        assert (self.calls, self.answer) == ([(TOOL, ARGUMENTS)], ANSWER)
        assert min(self.tokens) > 0


@dataclass(frozen=True)
class Agent:
    vendor: str
    model: str
    variables: Mapping[str, str]
    settings: Mapping[str, object] = field(default_factory=dict)
    role: Mapping[str, object] = field(default_factory=dict)

    def config(self) -> str:
        provider = f"nexus.llm.{self.vendor}"
        plugins = {
            "nexus.agent.react": {"system_prompt": SYSTEM},
            "nexus.tool.file": {},
            "nexus.gate.tool_filter": {"include": [TOOL]},
            provider: {"retry": {"enabled": False}, **self.settings},
        }
        main = {"provider": provider, "model": self.model, **self.role}
        models = {"default": "main", "main": main}
        return json.dumps({"core": {"models": models}, "plugins": {"active": list(plugins), **plugins}})

    def run(self) -> Run:
        """Also checks that the recording replays to the same bytes, with no server and no key."""
        request = json.dumps({"schema": 1, "config_inline": self.config(), "user_input": PROMPT, "max_turns": 3})
        with tempfile.TemporaryDirectory() as folder:
            workspace, tapes = Path(folder, "workspace"), Path(folder, "tapes")
            workspace.mkdir()
            (workspace / ARGUMENTS["path"]).write_text(CONTENT)
            variables = {**os.environ, **self.variables}
            live = nexus(request, variables, f"--workspace={workspace}", f"--record={tapes}", "--timeout=5m")
            assert nexus(request, {}, f"--replay={tapes}").stdout == live.stdout
            [journal] = tapes.glob("*/journal/events.jsonl")
            events = [json.loads(line) for line in journal.read_text().splitlines()]

        response = json.loads(live.stdout)
        registered = (event["payload"] for event in events if event["type"] == "tool.register")
        [tool] = [Tool(it["Description"], it["Parameters"]) for it in registered if it["Name"] == TOOL]
        return Run(
            answer=response["final_assistant_message"],
            error=response["error"] and response["error"]["message"],
            calls=[(call["tool"], call["args"]) for call in response["tool_calls"]],
            tokens=(response["tokens"]["input"], response["tokens"]["output"]),
            warnings=live.stderr,
            tool=tool,
            result="".join(event["payload"]["Output"] for event in events if event["type"] == "tool.result"),
            failed_attempts=sum(event["type"] == "llm.error" for event in events),
        )


def nexus(request: str, variables: Mapping[str, str], *flags: str) -> subprocess.CompletedProcess[str]:
    command = [str(NEXUS), "eval", "--inspect-mode", *flags]
    return subprocess.run(command, input=request, env=variables, capture_output=True, text=True)
