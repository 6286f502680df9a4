"""What a reasoning model says on each API: first a call after signed thinking, and then the answer."""

import base64
import json
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from agent import ANSWER, ARGUMENTS, TOOL

Object = dict[str, object]

SEAL = base64.b64encode(b"sealed by the vendor").decode()
THOUGHT = "I had better look."
ARGUMENT_TEXT = json.dumps(ARGUMENTS)


@dataclass(frozen=True)
class Reply:
    whole: Object
    events: list[Object]
    last_line: str = ""

    def as_server_sent_events(self) -> bytes:
        def lines(event: Object) -> str:
            name = f"event: {event['type']}\n" if "type" in event else ""
            return f"{name}data: {json.dumps(event)}\n\n"

        return ("".join(map(lines, self.events)) + self.last_line).encode()

    def as_aws_frames(self) -> bytes:
        return b"".join(map(aws_frame, self.events))


# Its argument is whether the tool has run.
Model = Callable[[bool], Reply]


def aws_frame(event: Object) -> bytes:
    fields = {b":event-type": b"chunk", b":content-type": b"application/json", b":message-type": b"event"}
    headers = b"".join(bytes([len(name)]) + name + struct.pack(">BH", 7, len(it)) + it for name, it in fields.items())
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    return checksummed(checksummed(prelude) + headers + payload)


def checksummed(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))


def halves(text: str) -> Iterable[str]:
    return text[: len(text) // 2], text[len(text) // 2 :]


def responses(has_result: bool) -> Reply:
    text = {"type": "output_text", "text": ANSWER, "annotations": []}
    answer: list[Object] = [{"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}]
    call: list[Object] = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SEAL},
        {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": TOOL, "arguments": ARGUMENT_TEXT},
    ]
    begun: Object = {"id": "resp_1", "object": "response", "status": "in_progress", "output": []}
    usage = {"input_tokens": 10, "output_tokens": 3}
    whole = begun | {"status": "completed", "output": answer if has_result else call, "usage": usage}
    stages = {"response.created": begun, "response.completed": whole}
    return Reply(whole, [{"type": name, "response": response} for name, response in stages.items()])


def chat_completions(has_result: bool) -> Reply:
    def calling(arguments: str) -> Object:
        return {"id": "call_1", "type": "function", "function": {"name": TOOL, "arguments": arguments}}

    message: Object
    deltas: list[Object]
    if has_result:
        reason, message = "stop", {"role": "assistant", "content": ANSWER}
        deltas = [{"role": "assistant"}]
        deltas += [{"content": half} for half in halves(ANSWER)]
    else:
        reason, message = "tool_calls", {"role": "assistant", "content": None, "tool_calls": [calling(ARGUMENT_TEXT)]}
        deltas = [{"role": "assistant", "content": None, "tool_calls": [{"index": 0} | calling("")]}]
        deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": half}}]} for half in halves(ARGUMENT_TEXT)]
    usage = {"prompt_tokens": 10, "completion_tokens": 3}
    chunk: Object = {"id": "chat_1", "object": "chat.completion.chunk"}
    events = [chunk | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append(chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
    events.append(chunk | {"choices": [], "usage": usage})
    whole: Object = {"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage}
    return Reply(whole, events, "data: [DONE]\n\n")


def messages(has_result: bool) -> Reply:
    answer: list[Object] = [{"type": "text", "text": ANSWER}]
    call: list[Object] = [
        {"type": "thinking", "thinking": THOUGHT, "signature": SEAL},
        {"type": "redacted_thinking", "data": SEAL},
        {"type": "tool_use", "id": "toolu_1", "name": TOOL, "input": ARGUMENTS},
    ]
    blocks, reason = (answer, "end_turn") if has_result else (call, "tool_use")
    usage = {"input_tokens": 10, "output_tokens": 3}
    begun: Object = {"id": "msg_1", "type": "message", "role": "assistant", "content": [], "usage": usage}
    events: list[Object] = [{"type": "message_start", "message": begun}, {"type": "ping"}]
    events += [event | {"index": index} for index, block in enumerate(blocks) for event in block_events(block)]
    events += [{"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}, {"type": "message_stop"}]
    return Reply(begun | {"content": blocks, "stop_reason": reason}, events)


def block_events(block: Object) -> Iterator[Object]:
    texts = {key: str(block[key]) for key in ["text", "thinking", "signature"] if key in block}
    start = block | dict.fromkeys(texts, "")
    deltas = [
        {"type": f"{key}_delta", key: piece}
        for key, text in texts.items()
        for piece in ([text] if key == "signature" else halves(text))
    ]
    if "input" in block:
        start["input"] = {}
        deltas += [{"type": "input_json_delta", "partial_json": half} for half in halves(ARGUMENT_TEXT)]
    yield {"type": "content_block_start", "content_block": start}
    for delta in deltas:
        yield {"type": "content_block_delta", "delta": delta}
    yield {"type": "content_block_stop"}


def gemini(has_result: bool) -> Reply:
    def saying(parts: list[Object], **ending: str) -> Object:
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 3}
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **ending}], "usageMetadata": usage}

    call: list[Object] = [
        {"text": THOUGHT, "thought": True},
        {"functionCall": {"id": "call_1", "name": TOOL, "args": ARGUMENTS}, "thoughtSignature": SEAL},
    ]
    parts: list[Object] = [{"text": half} for half in halves(ANSWER)] if has_result else call
    return Reply(saying(parts, finishReason="STOP"), [saying(parts[:1]), saying(parts[1:], finishReason="STOP")])
