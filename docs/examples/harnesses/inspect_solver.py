"""A solver for Inspect AI, in place of `generate()`. It needs the `openai` package too.

The sample's messages get the main agent's steps. Subagents are in the trajectory, an info event.
"""

from collections.abc import Iterator
from itertools import dropwhile

from inspect_ai.log import transcript
from inspect_ai.model import (
    ChatMessage, ChatMessageAssistant, ChatMessageSystem, ChatMessageTool, ChatMessageUser, ContentReasoning,
    ContentText, ModelOutput, ModelUsage, execute_tools, get_model, messages_to_openai,
)
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.tool import ToolCall, ToolCallError, ToolDef
from inspect_ai.util import sample_limits

from nexus_session import Session
from run_agent import Json


@solver
def nexus(config: str) -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        async def call_tool(call: Json) -> tuple[str, bool]:
            asked = ChatMessageAssistant(content="", tool_calls=[ToolCall(call["id"], call["name"], call["arguments"])])
            result = (await execute_tools([*state.messages, asked], state.tools)).messages[0]
            assert isinstance(result, ChatMessageTool)
            return (result.error.message, True) if result.error else (result.text, False)

        request = {
            "config_path": config,
            "messages": await messages_to_openai(state.messages),
            "tools": [
                {"name": it.name, "description": it.description, "parameters": it.parameters.model_dump(exclude_none=True)}
                for it in map(ToolDef, state.tools)
            ],
            "metadata": {"id": state.sample_id, "epoch": state.epoch},
        }
        # Ends before Inspect's own limit does, so that the work so far comes back.
        session = Session(request, timeout=f"{0.9 * (sample_limits().time.remaining or 600):.3f}s")
        try:
            await session.run(call_tool)
        finally:
            if session.response and session.response["trajectory"]:
                await log(state, session.response)
        return state

    return solve


async def log(state: TaskState, response: Json) -> None:
    transcript().info(response["trajectory"], source="nexus")
    # Inspect already has what came before the agent's first reply.
    steps = response["trajectory"]["steps"]
    for step in dropwhile(lambda step: step["source"] != "agent" or step.get("is_copied_context"), steps):
        if "event" not in step.get("extra", {}):
            state.messages.extend(messages_of(step))

    tokens = response["tokens"]
    output = ModelOutput.from_content("nexus", response["final_assistant_message"])
    output.usage = ModelUsage(
        input_tokens=tokens["input"] - tokens["cached"],
        input_tokens_cache_read=tokens["cached"],
        output_tokens=tokens["output"],
        reasoning_tokens=tokens["reasoning"],
        total_tokens=tokens["input"] + tokens["output"],
        total_cost=response["cost_usd"],
    )
    # Inspect logs only the usage that passes through a model, so a mock hands it over.
    state.output = await get_model("mockllm/nexus", custom_outputs=[output], memoize=False).generate(state.messages)


def messages_of(step: Json) -> Iterator[ChatMessage]:
    if step["source"] != "agent":
        yield (ChatMessageUser if step["source"] == "user" else ChatMessageSystem)(content=step["message"])
        return
    calls = [ToolCall(it["tool_call_id"], it["function_name"], it["arguments"]) for it in step.get("tool_calls", [])]
    reasoning = [ContentReasoning(reasoning=step["reasoning_content"])] if "reasoning_content" in step else []
    yield ChatMessageAssistant(content=[*reasoning, ContentText(text=step["message"])], tool_calls=calls or None)
    names = {call.id: call.function for call in calls}
    for result in step.get("observation", {}).get("results", []):
        call_id, text = result["source_call_id"], result.get("content", "")
        error = ToolCallError("unknown", result["extra"]["error"]) if "extra" in result else None
        yield ChatMessageTool(content=text, tool_call_id=call_id, function=names[call_id], error=error)
