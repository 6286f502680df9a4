"""`nexus.mcp.client` against a server made with the official SDK."""

import hashlib
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from model import Json, Model, call, say
from programs import RECORD, REPLAY, ask, write_config

TOKEN = "not-a-real-token"
HANDSHAKE, MODERN = "2025-11-25", "2026-07-28"


@contextmanager
def tea_server(transport: str, *options: str) -> Iterator[list[str]]:
    """Writes a config that uses the server, and yields the grants that it needs."""
    script = Path(shutil.copy(Path(__file__).with_name("tea_server.py"), ".")).absolute()
    arguments = [str(script), transport, *options]
    secret = "Bearer ${TEA_TOKEN}"

    def configure(**server: object) -> None:
        write_config({"nexus.mcp.client": {"servers": [{"name": "tea", "transport": transport, **server}]}})

    if transport == "stdio":
        configure(command=sys.executable, args=arguments, env={"AUTHORIZATION": secret})
        yield ["--allow-env=TEA_TOKEN", *(f"--allow-read={path}" for path in [script, sys.prefix, sys.base_prefix])]
    else:
        with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout
                configure(url=f"http://127.0.0.1:{int(process.stdout.readline())}/mcp", headers={"Authorization": secret})
                yield ["--allow-key-env=TEA_TOKEN", "--allow-net=127.0.0.1"]
            finally:
                process.kill()
    script.unlink()


def slug(name: str, uri: str) -> str:
    return f"{name}_{hashlib.sha1(uri.encode()).hexdigest()[:8]}"


@pytest.mark.parametrize(
    ("transport", "version"),
    [("stdio", HANDSHAKE), ("http", HANDSHAKE), ("sse", HANDSHAKE), ("stdio", MODERN), ("http", MODERN)],
)
def test_a_server_works_live_and_is_not_needed_for_a_replay(model: Model, transport: str, version: str) -> None:
    calls: dict[str, Json] = {
        "add": {"a": 2, "b": 3},
        "spill": {},
        "stock": {"tea": "assam"},
        "caller": {},
        "list_resources": {},
        "read_resource": {"uri": "tea://notes/assam"},
        f"resource__{slug('menu', 'tea://menu')}": {},
        f"template__{slug('notes', 'tea://notes/{tea}')}": {"tea": "earl grey"},
    }
    script = [call(f"mcp__tea__{name}", **arguments) for name, arguments in calls.items()]
    model.scripts = {"Brew earl grey for 4 minutes.": [*script, say("Brewed.")]}
    request = {"user_input": '/mcp.tea.brew "earl grey" minutes=4'}
    with tea_server(transport, *(["--refuse-handshake"] if version == MODERN else [])) as grants:
        live = ask(request, *grants, TEA_TOKEN=TOKEN, **RECORD)
    assert (live["error"], live["final_assistant_message"]) == (None, "Brewed.")

    offered = {tool["function"]["name"]: tool["function"] for tool in model.requests[0]["tools"]}
    assert offered.keys() == {f"mcp__tea__{name}" for name in calls}
    assert offered["mcp__tea__add"]["description"] == "Adds two numbers."
    assert offered["mcp__tea__add"]["parameters"]["required"] == ["a", "b"]

    results = [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]
    total, spilled, stock, caller, listed, read, menu, notes = results
    assert total == "5"
    assert spilled.startswith("Error: ") and "the pot is empty" in spilled
    assert json.loads(stock) == {"tea": "assam", "grams": 250}
    assert json.loads(caller) == {"version": version, "token": f"Bearer {TOKEN}"[::-1]}
    assert [resource["uri"] for resource in json.loads(listed)["resources"]] == ["tea://menu"]
    assert (read, menu, notes) == ("Notes on assam", "oolong, sencha", "Notes on earl grey")

    model.stop()
    assert ask(request, **REPLAY) == live
    assert not [path for path in Path("recordings").rglob("*") if path.is_file() and TOKEN in path.read_text()]


@pytest.mark.parametrize("flag", ["--allow-key-env", "--allow-net"])
def test_a_missing_grant_is_named(model: Model, flag: str) -> None:
    with tea_server("http") as grants:
        response = ask({"user_input": "Hello"}, *(it for it in grants if not it.startswith(flag)), TEA_TOKEN=TOKEN)
    assert flag in response["error"]["message"]
    assert not model.requests
