"""A client for `nexus eval session`, in which the harness runs the tools and plays the user.

A turn that a gate or one of the agent's limits ends does not raise; `stop_reason` says why.
"""

import asyncio
import json
from asyncio.subprocess import PIPE
from collections.abc import Awaitable, Callable

from run_agent import AGENTS_OWN, Json

# Gives the text, and whether that is an error.
CallTool = Callable[[Json], Awaitable[tuple[str, bool]]]
# Gives the next message, or None to end.
PlayUser = Callable[[str], Awaitable[str | None]]


class Session:
    def __init__(self, request: Json, timeout: str = "10m") -> None:
        self.request = {"schema": 2, **request}
        self.timeout = timeout
        # Holds the work so far even when `run` raises.
        self.response: Json = {}

    async def run(self, call_tool: CallTool, play_user: PlayUser | None = None) -> Json:
        command = ["nexus", "eval", "session", f"--timeout={self.timeout}"]
        # The last line holds the whole trajectory, and asyncio's default limit is 64 KiB.
        nexus = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, limit=2**30)
        assert nexus.stdin and nexus.stdout
        reply = self.request
        try:
            while True:
                nexus.stdin.write(json.dumps(reply).encode() + b"\n")
                line = json.loads(await nexus.stdout.readline())
                if line["type"] == "tool_call":
                    text, is_error = await call_tool(line)
                    reply = {"type": "tool_result", "id": line["id"], "content": text, "is_error": is_error}
                elif line["type"] == "answer":
                    said = await play_user(line["content"]) if play_user else None
                    reply = {"type": "user", "content": said} if said else {"type": "end"}
                else:
                    self.response = dict(line["response"])
                    break
        finally:
            if not self.response and nexus.returncode is None:
                nexus.terminate()
            rest, _ = await nexus.communicate()
            if rest:
                self.response = dict(json.loads(rest.splitlines()[-1]).get("response", {}))
        if self.response["error"] and self.response["error"].get("cause") not in AGENTS_OWN:
            raise RuntimeError("{code}: {message}".format(**self.response["error"]))
        return self.response
