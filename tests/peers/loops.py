"""The agent's task, as a user of each vendor's SDK would write it. Each gives the model's answer."""

from dataclasses import dataclass

import anthropic
import openai
from agent import PROMPT, SYSTEM, TOOL, Tool
from anthropic.types import Message, MessageParam
from anthropic.types.message_create_params import MessageCreateParamsBase
from google import genai
from google.genai import types
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionMessage, ChatCompletionMessageParam
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses import Response, ResponseInputParam
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from openai.types.shared_params import FunctionDefinition

MAX_TOKENS = 1000


@dataclass(frozen=True)
class Task:
    model: str
    tool: Tool
    result: str
    streams: bool


def responses(client: openai.OpenAI, task: Task) -> str:
    request: ResponseCreateParamsBase = {
        "model": task.model,
        "instructions": SYSTEM,
        "max_output_tokens": MAX_TOKENS,
        "reasoning": {"effort": "high"},
        "store": False,
        "prompt_cache_key": "a-conversation",
        "include": ["reasoning.encrypted_content"],
        "tools": [
            {
                "type": "function",
                "name": TOOL,
                "description": task.tool.description,
                "parameters": task.tool.parameters,
                "strict": False,
            }
        ],
    }

    def ask() -> Response:
        if not task.streams:
            return client.responses.create(**request)
        events = client.responses.create(**request, stream=True)
        [response] = [event.response for event in events if event.type == "response.completed"]
        return response

    opening: ResponseInputParam = [{"role": "user", "content": PROMPT}]
    request["input"] = opening
    output = ask().output
    [call] = [item for item in output if item.type == "function_call"]
    result = {"type": "function_call_output", "call_id": call.call_id, "output": task.result}
    # The SDK takes its output items as input, though its types do not say so.
    request["input"] = [*opening, *output, result]  # type: ignore[list-item]
    return ask().output_text


def chat_completions(client: openai.OpenAI, task: Task) -> str:
    history: list[ChatCompletionMessageParam] = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": PROMPT},
    ]
    tool: FunctionDefinition = {"name": TOOL, "description": task.tool.description, "parameters": task.tool.parameters}
    request: CompletionCreateParamsBase = {
        "model": task.model,
        "messages": history,
        "max_completion_tokens": MAX_TOKENS,
        "reasoning_effort": "high",
        "prompt_cache_key": "a-conversation",
        "tools": [{"type": "function", "function": tool}],
    }

    def ask() -> ChatCompletionMessage:
        if not task.streams:
            return client.chat.completions.create(**request).choices[0].message
        request["stream_options"] = {"include_usage": True}
        state = ChatCompletionStreamState[None]()
        for chunk in client.chat.completions.create(**request, stream=True):
            state.handle_chunk(chunk)
        return state.get_final_completion().choices[0].message

    message = ask()
    [call] = [call for call in message.tool_calls or [] if call.type == "function"]
    name, arguments = call.function.name, call.function.arguments
    history += [
        {
            "role": "assistant",
            "content": message.content,
            "tool_calls": [{"id": call.id, "type": "function", "function": {"name": name, "arguments": arguments}}],
        },
        {"role": "tool", "tool_call_id": call.id, "content": task.result},
    ]
    return ask().content or ""


def messages(client: anthropic.Anthropic | anthropic.AnthropicBedrock | anthropic.AnthropicVertex, task: Task) -> str:
    history: list[MessageParam] = [{"role": "user", "content": [{"type": "text", "text": PROMPT}]}]
    request: MessageCreateParamsBase = {
        "model": task.model,
        "system": [{"type": "text", "text": SYSTEM}],
        "messages": history,
        "max_tokens": MAX_TOKENS,
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
        "tools": [{"name": TOOL, "description": task.tool.description, "input_schema": task.tool.parameters}],
    }

    def ask() -> Message:
        if not task.streams:
            return client.messages.create(**request)
        with client.messages.stream(**request) as stream:
            return stream.get_final_message()

    blocks = ask().content
    [call] = [block for block in blocks if block.type == "tool_use"]
    history += [
        {"role": "assistant", "content": blocks},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": task.result}]},
    ]
    return "".join(block.text for block in ask().content if block.type == "text")


def gemini(client: genai.Client, task: Task) -> str:
    history = [types.Content(role="user", parts=[types.Part(text=PROMPT)])]
    schema = types.Schema.model_validate(task.tool.parameters)
    tool = types.FunctionDeclaration(name=TOOL, description=task.tool.description, parameters=schema)
    config = types.GenerateContentConfig(
        system_instruction=types.Content(parts=[types.Part(text=SYSTEM)]),
        max_output_tokens=MAX_TOKENS,
        thinking_config=types.ThinkingConfig(thinking_level=types.ThinkingLevel.HIGH),
        tools=[types.Tool(function_declarations=[tool])],
    )

    def ask() -> list[types.Part]:
        if not task.streams:
            return client.models.generate_content(model=task.model, contents=list(history), config=config).parts or []
        chunks = client.models.generate_content_stream(model=task.model, contents=list(history), config=config)
        return [part for chunk in chunks for part in chunk.parts or []]

    parts = ask()
    [call] = [part.function_call for part in parts if part.function_call]
    result = types.FunctionResponse(id=call.id, name=call.name, response={"output": task.result})
    history += [
        types.Content(role="model", parts=parts),
        types.Content(role="user", parts=[types.Part(function_response=result)]),
    ]
    return "".join(part.text or "" for part in ask())
