"""A scripted model behind Chat Completions, on loopback."""

import json
import os
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]

USAGE = {
    "prompt_tokens": 10,
    "completion_tokens": 3,
    "prompt_tokens_details": {"cached_tokens": 4},
    "completion_tokens_details": {"reasoning_tokens": 1},
}
PRICES = {"input_per_million": 1000, "cache_read_per_million": 1000, "output_per_million": 2000}
COST_OF_A_CALL = 0.016

# In a script, a reply that does not come until `break_silence`.
SILENCE: Json = {}


def say(text: str) -> Json:
    return {"content": text}


def call(tool: str, /, **arguments: object) -> Json:
    return {"tool_calls": [{"id": "asked", "function": {"name": tool, "arguments": json.dumps(arguments)}}]}


class Model:
    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        # The replies, in order, to a user's message that holds the key.
        self.scripts: dict[str, list[Json]] = {}
        self.requests: list[Json] = []
        self.silence_ended = threading.Event()
        model = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                model.requests.append(request)
                if model.reply_to(request) is SILENCE:
                    model.silence_ended.wait()
                if (reply := model.reply_to(request)) is SILENCE:
                    return
                answer = {"choices": [{"message": reply}], "usage": USAGE}
                body = json.dumps(answer if reply else {"error": {"message": "the script has no reply"}}).encode()
                self.send_response(200 if reply else 400)
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, format: str, *args: object) -> None:
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.url = f"http://127.0.0.1:{self.server.server_port}/v1"
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def reply_to(self, request: Json) -> Json | None:
        messages = request["messages"]
        asked = max(index for index, message in enumerate(messages) if message["role"] == "user")
        replied = sum(message["role"] == "assistant" for message in messages[asked:])
        script = next((script for key, script in self.scripts.items() if key in str(messages[asked]["content"])), [])
        return script[replied] if replied < len(script) else None

    def break_silence(self) -> None:
        """Waiting requests get what the scripts say by now."""
        self.silence_ended.set()

    def stop(self) -> None:
        """Takes the key away too, since a replay must need neither."""
        os.environ.pop("OPENAI_API_KEY", None)
        self.break_silence()
        self.server.shutdown()
        self.server.server_close()
