"""The recipe for Inspect AI."""

from pathlib import Path

import pytest
from inspect_ai.log import EvalLog, EvalSample, read_eval_log
from inspect_ai.model import ChatMessageAssistant, ChatMessageTool, ContentReasoning

from model import COST_OF_A_CALL, Model, call, say
from programs import RECORD, REPLAY, python, write_config

# Longer than a response's summary of a result.
NOTES = "All about France.\n" * 500
# Longer than asyncio's default limit for a line.
REASONING = "The atlas will know." * 4000


def inspect_eval(logs: str, *flags: str, **variables: str) -> EvalLog:
    """`inspect eval` exits 0 whatever happens, so the log is what counts."""
    command = ["-m", "inspect_ai._cli.main", "eval", "inspect_task.py", "--model=none", f"--log-dir={logs}"]
    python(*command, *flags, **variables)
    [path] = Path(logs).glob("*.eval")
    return read_eval_log(path, resolve_attachments=True)


def samples(log: EvalLog) -> dict[tuple[str | int, int], EvalSample]:
    assert log.status == "success" and log.samples, log.error
    return {(sample.id, sample.epoch): sample for sample in log.samples}


def scores(log: EvalLog) -> dict[tuple[str | int, int], object]:
    return {key: (sample.scores or {})["includes"].value for key, sample in samples(log).items()}


def verify_transcripts(log: EvalLog) -> None:
    france, japan = samples(log)["france", 1], samples(log)["japan", 1]
    roles = [message.role for message in france.messages]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "tool", "assistant"]
    _, _, asking, found, _, notes, answer = france.messages
    assert isinstance(asking, ChatMessageAssistant) and asking.tool_calls
    assert asking.content[0] == ContentReasoning(reasoning=REASONING)
    assert (asking.tool_calls[0].function, asking.tool_calls[0].arguments) == ("atlas", {"country": "France"})
    assert isinstance(found, ChatMessageTool) and found.tool_call_id == asking.tool_calls[0].id
    assert (found.text, found.error, answer.text) == ("Paris", None, "Paris")
    assert NOTES in notes.text
    assert [event.function for event in france.events if event.event == "tool"] == ["atlas"]
    assert [event.source for event in france.events if event.event == "info"] == ["nexus"]

    [usage] = france.model_usage.values()
    assert (usage.input_tokens, usage.input_tokens_cache_read, usage.total_tokens) == (18, 12, 39)
    assert (usage.output_tokens, usage.reasoning_tokens) == (9, 3)
    assert usage.total_cost == pytest.approx(3 * COST_OF_A_CALL)

    refusal = japan.messages[3]
    assert isinstance(refusal, ChatMessageTool) and refusal.error
    assert refusal.error.message == "Japan is not in the atlas."


def test_an_eval_and_its_replay_have_the_same_scores_and_transcripts(model: Model) -> None:
    write_config({"nexus.tool.shell": {}, "nexus.agent.react": {"system_prompt": "You know geography."}})
    Path("workspace").mkdir()
    Path("workspace/notes.txt").write_text(NOTES)
    look_up = call("atlas", country="France") | {"reasoning_content": REASONING}
    model.scripts = {
        "France": [look_up, call("shell", command="cat notes.txt"), say("Paris")],
        "Japan": [call("atlas", country="Japan"), say("Kyoto")],
    }
    live = inspect_eval("live", "--epochs=2", NEXUS_EVAL_WORKSPACE="workspace", **RECORD)
    assert scores(live) == {("france", 1): "C", ("france", 2): "C", ("japan", 1): "I", ("japan", 2): "I"}
    verify_transcripts(live)
    assert len({path.name.split("-")[0] for path in Path("recordings").glob("*-*")}) == 4

    first = model.requests[0]
    assert "Answer in one word." in str(first["messages"])
    [atlas] = [tool["function"] for tool in first["tools"] if tool["function"]["name"] == "atlas"]
    assert atlas["description"] == "Looks up a country's capital."
    assert atlas["parameters"]["required"] == ["country"]

    model.stop()
    replayed = inspect_eval("replayed", "--epochs=2", **REPLAY)
    assert scores(replayed) == scores(live)
    verify_transcripts(replayed)


def test_a_providers_fault_is_an_error_that_keeps_the_work_so_far(model: Model) -> None:
    model.scripts = {"France": [call("atlas", country="France")]}
    log = inspect_eval("logs", "--sample-id=france")
    assert log.status == "error" and log.error and "RUN_FAILED" in log.error.message
    [sample] = log.samples or []
    assert not sample.scores
    assert (sample.messages[-1].role, sample.messages[-1].text) == ("tool", "Paris")


def test_an_agent_that_meets_its_limit_is_scored(model: Model) -> None:
    model.scripts = {"France": [call("atlas", country="France"), say("Paris")]}
    log = inspect_eval("logs", "--sample-id=france", NEXUS_EVAL_MAX_STEPS="1")
    assert log.status == "success"
    [sample] = log.samples or []
    assert [score.value for score in (sample.scores or {}).values()] == ["I"]
