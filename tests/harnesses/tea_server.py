"""An MCP server made with the official SDK. Over HTTP, it first prints its port.

Usage: tea_server.py stdio|http|sse [--refuse-handshake]
"""

import os
import socket
import sys
from typing import Any

import uvicorn
from mcp import MCPError
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel
from starlette.types import ASGIApp, Receive, Scope, Send

MODERN = "2026-07-28"
server = MCPServer("tea", log_level="WARNING")


class Stock(BaseModel):
    tea: str
    grams: int


@server.tool()
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@server.tool()
def spill() -> str:
    raise ToolError("the pot is empty")


@server.tool()
def stock(tea: str) -> Stock:
    return Stock(tea=tea, grams=250)


@server.tool()
def caller(context: Context) -> dict[str, str | None]:
    request = context.request_context.request
    token = request.headers.get("authorization") if request else os.environ.get("AUTHORIZATION")
    # The token itself would end up in the recording.
    return {"version": context.request_context.protocol_version, "token": token and token[::-1]}


@server.resource("tea://menu")
def menu() -> str:
    return "oolong, sencha"


@server.resource("tea://notes/{tea}")
def notes(tea: str) -> str:
    return f"Notes on {tea}"


@server.prompt()
def brew(tea: str, minutes: str) -> str:
    return f"Brew {tea} for {minutes} minutes."


async def refuse_handshake(ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
    if ctx.method == "initialize":
        raise MCPError(-32601, "no handshake")
    return await call_next(ctx)


def modern_only(app: ASGIApp) -> ASGIApp:
    """The SDK picks the era by this header, and in the modern one it refuses a handshake itself."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and b"mcp-protocol-version" not in dict(scope["headers"]):
            scope["headers"] = [*scope["headers"], (b"mcp-protocol-version", MODERN.encode())]
        await app(scope, receive, send)

    return wrapped


def main() -> None:
    transport, refuses = sys.argv[1], "--refuse-handshake" in sys.argv
    if transport == "stdio":
        if refuses:
            server.middleware.append(refuse_handshake)
        server.run()
        return
    app = server.sse_app(sse_path="/mcp") if transport == "sse" else server.streamable_http_app()
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(modern_only(app) if refuses else app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
