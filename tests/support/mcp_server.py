"""An MCP server on stdio, with nothing but the standard library. Its argument names a flaw."""

import json
import os
import sys
import time

HEARD = []
FLAW = sys.argv[1] if len(sys.argv) > 1 else ""
TOOLS = ["echo", "peek", "fail", "figures", "mixed", "refuse", "hang", "exit", "flood", "a.b", "echo"]


def text(words):
    return {"type": "text", "text": words}


def peek(path):
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return "unreadable"


def call(name, arguments):
    if name == "hang":
        return None
    if name == "exit":
        sys.exit("the jars fell")
    while name == "flood":
        send({"method": "notifications/message", "params": {"level": "info", "data": "jam" * 20000}})
    return {
        "echo": {"content": [text(json.dumps(arguments))], "structuredContent": arguments},
        "a.b": {"content": [text("dotted")]},
        "peek": {"content": [text(peek(arguments.get("path", ""))), text(os.environ.get(arguments.get("name", ""), "unset"))]},
        "fail": {"content": [text("no such shelf")], "isError": True},
        "figures": {"content": [], "structuredContent": {"jars": 3}},
        "mixed": {
            "content": [
                {"type": "resource_link", "uri": "jam://a", "name": "A"},
                {"type": "resource", "resource": {"uri": "jam://b", "text": "inside"}},
                {"type": "image", "data": "iVBORw0KGgo\n" + "A" * 401, "mimeType": "image/jpg"},
                {"type": "audio", "data": "AA==", "mimeType": "audio/wav"},
            ]
        },
    }[name]


def answer(method, params):
    capabilities = {"tools": {}, "resources": {}, "prompts": {}}
    if FLAW == "current":
        # As the official SDK's does, it keeps to the era of its first request.
        if "initialize" in HEARD:
            raise KeyError(method)
        if method == "server/discover":
            return {"supportedVersions": ["2026-07-28"], "capabilities": capabilities, "ttlMs": 0, "cacheScope": "private", "resultType": "complete"}
        assert params["_meta"]["io.modelcontextprotocol/protocolVersion"] == "2026-07-28"
    if method == "initialize":
        return {"protocolVersion": "2024-11-05", "capabilities": capabilities, "serverInfo": {"name": "jars", "version": "1"}}
    if method == "tools/list":
        page = 0 if FLAW == "endless" else int(params.get("cursor") or 0)
        more = {"nextCursor": str(page + 1 if FLAW != "endless" else time.time())} if page + 1 < len(TOOLS) else {"nextCursor": ""}
        return {"tools": [{"name": TOOLS[page], "inputSchema": {"type": "object"}}], **more}
    if method == "tools/call":
        return call(params["name"], params["arguments"])
    if method == "resources/read":
        return {"contents": [{"uri": params["uri"], "text": "read " + params["uri"]}]}
    if method == "prompts/get":
        turns = [("user", "Hello."), ("assistant", "Yes?"), ("user", "Taste " + params["arguments"]["fruit"])]
        return {"messages": [{"role": role, "content": text(words)} for role, words in turns]}
    return {
        "resources/list": {"resources": [{"uri": "abc", "name": "Jam List", "mimeType": "text/plain"}]},
        "resources/templates/list": {"resourceTemplates": [{"uriTemplate": "jam://{kind}{?size}", "name": "jam"}]},
        "prompts/list": {"prompts": [{"name": "Taste-Test", "arguments": [{"name": "fruit", "required": True}]}]},
    }[method]


def send(message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


if FLAW == "noisy":
    print("Welcome to the jars!", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    assert request["method"] != "notifications/cancelled", "an early SDK crashes at this"
    if "id" not in request:
        continue
    HEARD.append(request["method"])
    try:
        result = answer(request["method"], request.get("params") or {})
    except KeyError:
        send({"id": request["id"], "error": {"code": -32601, "message": "not on these shelves"}})
    else:
        if result is not None:
            send({"id": request["id"], "result": result})
with open("goodbye", "w"):
    pass
