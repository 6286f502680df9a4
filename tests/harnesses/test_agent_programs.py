"""The bundled agent programs, as their makers publish them, on the manual's task.

Each runs if it is on PATH. CI has all but Claude Code.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
from harbor.models.trajectories import Trajectory

from model import Json
from programs import REPOSITORY, attempt, run, write_root
from vendors import KEY, TOKENS_IN, TOKENS_OUT, Step, Vendors

IS_CI = "CI" in os.environ
SORT = "sort -u teas.txt | tee sorted.txt"
FINISH = Step("Sorted.", "bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})
OF_MINI = [Step("Sorting.", "bash", {"command": SORT}), FINISH]
IN_CODE = f"text((await tools.exec_command({json.dumps({'cmd': SORT})})).output)"
TRIALS = [
    ("codex", "openai/gpt-5", [Step("Sorting.", "exec_command", {"cmd": SORT}), Step("Sorted.")]),
    # Its own models call their tools from code, which a second program runs.
    ("codex", "openai/gpt-6-astra", [Step("Sorting.", "exec", IN_CODE), Step("Sorted.")]),
    ("mini-swe-agent", "openai/gpt-5", OF_MINI),
    ("mini-swe-agent", "anthropic/claude-sonnet-4-5", OF_MINI),
    ("mini-swe-agent", "gemini/gemini-2.5-pro", OF_MINI),
    ("claude-code", "anthropic/claude-opus-4-6", [Step("Sorting.", "Bash", {"command": SORT}), Step("Sorted.")]),
]
GRADE = ["nexus", "eval", "run", "--cases-dir=tasks", "--report-dir=reports", "--image=image", "--workdir=/app"]


@pytest.fixture
def vendors(folder: None) -> Iterator[Vendors]:
    vendors = Vendors()
    yield vendors
    vendors.stop()


@pytest.fixture(autouse=True)
def task(folder: None) -> None:
    source = shutil.copytree(REPOSITORY / "docs/examples/tasks/sort-the-teas", "tasks/sort-the-teas")
    write_root("image")
    shutil.copytree(f"{source}/environment", "image/app", ignore=shutil.ignore_patterns("Dockerfile"))


def last_trial() -> Json:
    trial: Json = json.loads(max(Path("reports").glob("*/report.json"), key=os.path.getmtime).read_text())["cases"][0]
    return trial


@pytest.mark.parametrize(("program", "model", "script"), TRIALS, ids=[f"{it[0]} {it[1]}" for it in TRIALS])
def test_it_solves_the_task_sealed_and_replays_without_itself(vendors: Vendors, program: str, model: str, script: list[Step]) -> None:
    if not shutil.which(program.removesuffix("-code")) and (program == "claude-code" or not IS_CI):
        pytest.skip(f"install {program} first")
    vendors.script = script.copy()
    flags = [f"--agent-program={program}", f"--model={model}"]
    live = attempt(*GRADE, *flags, "--live", "--record=tapes", **vendors.variables())
    trial = last_trial()
    assert (live.returncode, trial["score"], trial["program_exit_code"]) == (0, 1, 0), live.stdout + live.stderr
    assert (trial["input_tokens"], trial["output_tokens"]) == (2 * TOKENS_IN, 2 * TOKENS_OUT)
    assert re.fullmatch(r"\d+\.\d+\.\d+", trial["provenance"]["program"]["version"])
    assert vendors.keys == {KEY} and "oolong" in json.dumps(vendors.requests[1])

    stored = b"".join(path.read_bytes() for top in ["tapes", "reports"] for path in Path(top).rglob("*") if path.is_file())
    assert KEY.encode() not in stored
    assert b"does not admit" not in stored and b"effect.connection" not in stored
    trajectory = Trajectory.model_validate_json(run("nexus", "eval", "export", "tapes"))
    first = next(step for step in trajectory.steps if step.tool_calls)
    assert trajectory.agent.name == program and first.observation and "oolong" in str(first.observation.results[0].content)

    only_nexus = os.environ["PATH"].split(os.pathsep)[0]
    for same in [flags, []]:
        run(*GRADE, *same, "--replay=tapes", PATH=only_nexus)
        assert [last_trial()[key] for key in ["score", "input_tokens", "cost_usd"]] == [1, 2 * TOKENS_IN, trial["cost_usd"]]
    assert len(vendors.requests) == 2
