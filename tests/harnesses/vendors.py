"""A scripted model behind each of the four APIs, in full enough form for the vendors' own programs."""

import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from model import Json

KEY = "not-a-real-key-7c1e"
TOKENS_IN, TOKENS_OUT = 100, 7


@dataclass
class Step:
    """A reply: some words, and a call if it names a tool. A tool that is given a string takes free text."""

    text: str
    tool: str = ""
    arguments: Json | str = field(default_factory=dict)


def chat(step: Step, id: str) -> tuple[Json, list[Json]]:
    call = {"index": 0, "id": id, "type": "function", "function": {"name": step.tool, "arguments": json.dumps(step.arguments)}}
    message = {"role": "assistant", "content": step.text} | ({"tool_calls": [call]} if step.tool else {})
    choice = {"index": 0, "finish_reason": "tool_calls" if step.tool else "stop"}
    usage = {"prompt_tokens": TOKENS_IN, "completion_tokens": TOKENS_OUT, "total_tokens": TOKENS_IN + TOKENS_OUT}
    head = {"id": id, "created": 1, "usage": usage}
    return head | {"choices": [choice | {"message": message}]}, [head | {"choices": [choice | {"delta": message}]}]


def responses(step: Step, id: str) -> tuple[Json, list[Json]]:
    text = {"type": "output_text", "text": step.text, "annotations": []}
    items: list[Json] = [{"type": "message", "id": f"msg_{id}", "role": "assistant", "status": "completed", "content": [text]}]
    if isinstance(step.arguments, str):
        items.append({"type": "custom_tool_call", "id": f"ctc_{id}", "call_id": id, "name": step.tool, "input": step.arguments})
    elif step.tool:
        arguments = json.dumps(step.arguments)
        items.append({"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": step.tool, "arguments": arguments})
    usage = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT, "total_tokens": TOKENS_IN + TOKENS_OUT}
    whole = {"id": f"resp_{id}", "object": "response", "created_at": 1, "status": "completed", "output": items, "usage": usage}
    events: list[Json] = [{"type": "response.created", "response": {"id": whole["id"]}}]
    events += [{"type": "response.output_item.done", "output_index": index, "item": item} for index, item in enumerate(items)]
    return whole, [*events, {"type": "response.completed", "response": whole}]


def messages(step: Step, id: str) -> tuple[Json, list[Json]]:
    def block(index: int, start: Json, delta: Json) -> Iterator[Json]:
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}

    usage = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT}
    head = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage}
    content: list[Json] = [{"type": "text", "text": step.text}]
    events: list[Json] = [{"type": "message_start", "message": head}]
    events += block(0, {"type": "text", "text": ""}, {"type": "text_delta", "text": step.text})
    if step.tool:
        call = {"type": "tool_use", "id": id, "name": step.tool}
        content.append(call | {"input": step.arguments})
        events += block(1, call | {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)})
    ending = {"stop_reason": "tool_use" if step.tool else "end_turn"}
    events += [{"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}]
    return head | ending | {"content": content}, events


def gemini(step: Step, id: str) -> tuple[Json, list[Json]]:
    call = {"functionCall": {"name": step.tool, "args": step.arguments}}
    parts = [{"text": step.text}, call] if step.tool else [{"text": step.text}]
    usage = {"promptTokenCount": TOKENS_IN, "candidatesTokenCount": TOKENS_OUT, "totalTokenCount": TOKENS_IN + TOKENS_OUT}
    whole = {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}], "usageMetadata": usage}
    return whole, [whole]


class Vendors:
    """Gives each request the next step of its script."""

    def __init__(self) -> None:
        self.script: list[Step] = []
        self.requests: list[Json] = []
        self.keys: set[str] = set()
        vendors = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                vendors.requests.append(request)
                names = ["authorization", "x-api-key", "x-goog-api-key"]
                vendors.keys |= {self.headers[name].split()[-1] for name in names if name in self.headers}
                apis = {"/chat/": chat, "/responses": responses, "/messages": messages, "/models/": gemini}
                api = next(api for part, api in apis.items() if part in self.path)
                whole, events = api(vendors.script.pop(0), f"call_{len(vendors.requests)}")
                streams = request.get("stream") or "alt=sse" in self.path
                self.send_response(200)
                self.send_header("content-type", "text/event-stream" if streams else "application/json")
                self.end_headers()
                if not streams:
                    self.wfile.write(json.dumps(whole).encode())
                    return
                for event in events:
                    name = f"event: {event['type']}\n" if "type" in event else ""
                    self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
                self.wfile.write(b"data: [DONE]\n\n" if api is chat else b"")

            def log_message(self, format: str, *args: object) -> None:
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def variables(self) -> dict[str, str]:
        url = f"http://127.0.0.1:{self.server.server_port}"
        keys = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"], KEY)
        return keys | {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url, "GOOGLE_GEMINI_BASE_URL": url}

    def stop(self) -> None:
        self.server.shutdown()
        self.server.server_close()
