"""One scripted server, over TLS, that plays a model and the issuers of its tokens."""

import json
import ssl
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import trustme
from agent import CONTENT
from replies import Model

TOKEN = "not-a-real-token"


@dataclass(frozen=True)
class Received:
    path: str
    headers: dict[str, str]
    body: bytes

    @property
    def asks_for_token(self) -> bool:
        return self.path.endswith("/token")


class Script(ThreadingHTTPServer):
    model: Model

    def __init__(self, certificate: Path) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.cert_pem.write_to_path(certificate)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.received: list[Received] = []

    def take_received(self) -> list[Received]:
        received, self.received = self.received, []
        return received


class Handler(BaseHTTPRequestHandler):
    server: Script

    def do_GET(self) -> None:
        """Entra's discovery document, from which Azure's SDK learns where to ask for a token."""
        tenant = self.server.url + self.path.removesuffix("/v2.0/.well-known/openid-configuration")
        endpoints = {f"{name}_endpoint": f"{tenant}/oauth2/v2.0/{name}" for name in ["authorization", "token"]}
        self.send_json(endpoints | {"issuer": f"{tenant}/v2.0"})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        request = Received(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.received.append(request)
        if request.asks_for_token:
            return self.send_json({"access_token": TOKEN, "token_type": "Bearer", "expires_in": 3600})
        reply = self.server.model(CONTENT.encode() in body)
        if self.path.endswith("/invoke-with-response-stream"):
            self.send("application/vnd.amazon.eventstream", reply.as_aws_frames())
        elif self.path.endswith("?alt=sse") or json.loads(body).get("stream"):
            self.send("text/event-stream", reply.as_server_sent_events())
        else:
            self.send_json(reply.whole)

    def send_json(self, body: object) -> None:
        self.send("application/json", json.dumps(body).encode())

    def send(self, content_type: str, body: bytes) -> None:
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
