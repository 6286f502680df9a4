"""Trajectories, live and exported, are valid by Harbor's own models."""

import json
from pathlib import Path

import pytest
from harbor.models.trajectories import Trajectory

from model import SILENCE, Json, Model, call, say
from programs import RECORD, REPOSITORY, ask, run, write_config

PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="
STORED = sorted(
    str(journal.parent.relative_to(REPOSITORY))
    for folder in ["tests", "docs/examples"]
    for journal in (REPOSITORY / folder).rglob("journal")
    if any(journal.glob("events*"))
)


def trajectory_of(request: Json, stop_reason: str, *flags: str) -> Trajectory:
    """Also requires that the recording's export is the response's trajectory."""
    response = ask(request, *flags, **RECORD)
    assert response["stop_reason"] == stop_reason, response["error"]
    assert json.loads(run("nexus", "eval", "export", "recordings")) == response["trajectory"]
    trajectory = Trajectory.model_validate(response["trajectory"])
    assert trajectory.final_metrics and trajectory.final_metrics.total_prompt_tokens == response["tokens"]["input"]
    return trajectory


def references(trajectory: Trajectory) -> list[str | None]:
    results = [result for step in trajectory.steps if step.observation for result in step.observation.results]
    return [reference.trajectory_id for result in results for reference in result.subagent_trajectory_ref or []]


def test_a_subagent(model: Model) -> None:
    write_config({"nexus.agent.subagent": {}, "nexus.tool.file": {}})
    model.scripts = {
        "Delegate": [call("spawn_subagent", task="Count the files"), say("It found none.")],
        "Count": [call("list_files", path="."), say("None.")],
    }
    trajectory = trajectory_of({"user_input": "Delegate"}, "answered")
    [subagent] = trajectory.subagent_trajectories or []
    assert references(trajectory) == [subagent.trajectory_id]
    assert subagent.steps[-1].message == "None."


def test_a_planner() -> None:
    plan = json.dumps({"summary": "Tea", "steps": [{"description": "Boil"}, {"description": "Pour"}]})
    mocks = {"mock_responses": [say(plan), say("Boiled."), say("Poured.")]}
    write_config({"nexus.planner.dynamic": {}, "nexus.agent.react": {"planning": True}, "nexus.io.test": mocks})
    trajectory = trajectory_of({"user_input": "Make tea"}, "answered")
    [planner] = trajectory.subagent_trajectories or []
    assert references(trajectory) == [planner.trajectory_id]
    assert planner.steps[-1].message == plan
    assert [step.message for step in trajectory.steps if step.source == "agent"] == ["Boiled.", "Poured."]


def test_images(model: Model) -> None:
    model.scripts = {"Compare": [say("Alike.")]}
    urls = [PIXEL, "https://127.0.0.1:1/tea.png"]
    parts = [{"type": "text", "text": "Compare"}, *({"type": "image_url", "image_url": {"url": url}} for url in urls)]
    trajectory = trajectory_of({"messages": [{"role": "user", "content": parts}]}, "answered")
    [message] = [step.message for step in trajectory.steps if isinstance(step.message, list)]
    sources = [(part.source.media_type, part.source.path) for part in message if part.source]
    assert sources == [("image/gif", urls[0]), ("image/png", urls[1])]


def test_a_history_with_tool_calls(model: Model) -> None:
    model.scripts = {"And now?": [say("Still raining.")]}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Is it raining?"},
        {"role": "assistant", **call("weather", city="Oslo")},
        {"role": "tool", "tool_call_id": "asked", "content": "rain"},
        {"role": "assistant", "content": "Yes."},
        {"role": "user", "content": "And now?"},
    ]
    trajectory = trajectory_of({"messages": messages}, "answered")
    [past] = [step for step in trajectory.steps if step.tool_calls]
    assert past.is_copied_context and past.observation and past.observation.results[0].content == "rain"
    assert not trajectory.steps[-1].is_copied_context


def test_a_halted_run(model: Model) -> None:
    write_config({"nexus.gate.endless_loop": {"max_iterations": 2}, "nexus.tool.file": {}})
    model.scripts = {"Loop": [call("list_files", path=".")] * 3}
    trajectory = trajectory_of({"user_input": "Loop"}, "halted")
    assert trajectory.steps[-1].extra == {"event": "agent.halted"}
    assert len({asked.tool_call_id for step in trajectory.steps for asked in step.tool_calls or []}) == 2


def test_a_failed_boot() -> None:
    write_config({"nexus.tool.file": {"no_such_key": True}})
    [step] = trajectory_of({"user_input": "Hello"}, "error").steps
    assert "no_such_key" in step.message


@pytest.mark.parametrize("reply", [SILENCE, call("shell", command="sleep 60")], ids=["model", "command"])
def test_a_timeout(model: Model, reply: Json) -> None:
    write_config({"nexus.tool.shell": {}})
    model.scripts = {"Wait": [reply]}
    trajectory = trajectory_of({"user_input": "Wait"}, "limit", "--timeout=3s")
    assert model.requests and "TIMEOUT" in trajectory.steps[-1].message


def test_the_stored_recordings_include_every_format() -> None:
    assert {"go-cases", "format-1", "examples"} <= {part for path in STORED for part in Path(path).parts}


@pytest.mark.parametrize("recording", STORED)
def test_a_stored_recording(recording: str) -> None:
    [line] = run("nexus", "eval", "export", REPOSITORY / recording).splitlines()
    trajectory = Trajectory.model_validate_json(line)
    assert trajectory.final_metrics and trajectory.final_metrics.total_steps == len(trajectory.steps)


def test_a_folder_of_recordings_gives_a_line_for_each() -> None:
    folder = "tests/fixtures/format-1/recordings"
    lines = run("nexus", "eval", "export", REPOSITORY / folder).splitlines()
    sessions = {Trajectory.model_validate_json(line).session_id for line in lines}
    assert len(sessions) == len(lines) == sum(path.startswith(folder) for path in STORED)
