"""The agent for Harbor, under `harbor run`."""

import shutil
import sys
from pathlib import Path

import pytest
from harbor.models.trajectories import Trajectory
from harbor.models.trial.result import TrialResult

from model import COST_OF_A_CALL, SILENCE, Model, call, say
from programs import REPOSITORY, run

SORT = call("bash", command="sort -u teas.txt > sorted.txt")


def add_task(name: str, seconds: int) -> None:
    task = Path(shutil.copytree(REPOSITORY / "docs/examples/tasks/sort-the-teas", f"tasks/{name}"))
    (task / "instruction.md").write_text(f"Sort the teas: {name}")
    (task / "task.toml").write_text(f'schema_version = "1.4"\n[agent]\ntimeout_sec = {seconds}\n')


def test_each_trial_has_its_reward_usage_and_trajectory(model: Model) -> None:
    model.scripts = {
        "right": [call("bash", command="cat missing.txt"), SORT, say("Sorted.")],
        "wrong": [call("bash", command="cp teas.txt sorted.txt"), say("Sorted.")],
        "slow-model": [SORT, SILENCE],
        "slow-command": [call("bash", command="sleep 60")],
        "faulty": [SORT],
    }
    for name in model.scripts:
        add_task(name, seconds=10 if name.startswith("slow") else 120)
    job = ["--path=tasks", "--job-name=job", "--n-concurrent=5", "--env=local_environment:LocalEnvironment"]
    agent = ["--agent=harbor_agent:Nexus", "--model=openai/scripted"]
    run(Path(sys.executable).with_name("harbor"), "run", *job, *agent, PYTHONPATH=f".:{Path(__file__).parent}")

    outcomes, trajectories = {}, {}
    for path in Path("jobs/job").glob("*/result.json"):
        trial = TrialResult.model_validate_json(path.read_text())
        trajectory = Trajectory.model_validate_json((path.parent / "agent/trajectory.json").read_text())
        calls, used = sum(step.llm_call_count or 0 for step in trajectory.steps), trial.agent_result
        assert used and used.model_usage and list(used.model_usage) == ["scripted"]
        assert (used.n_input_tokens, used.n_cache_tokens, used.n_output_tokens) == (10 * calls, 4 * calls, 3 * calls)
        # Its last call was cut short.
        is_unknown = trial.task_name == "slow-model"
        assert used.cost_usd == (None if is_unknown else pytest.approx(COST_OF_A_CALL * calls))
        assert trial.agent_info.version in run("nexus", "--version")
        assert trial.verifier_result
        error = trial.exception_info
        rewards = trial.verifier_result.rewards if not error or error.policy.has_valid_reward else None
        outcomes[trial.task_name] = (calls, rewards, error.exception_type if error else None)
        trajectories[trial.task_name] = trajectory

    assert outcomes == {
        "right": (3, {"reward": 1}, None),
        "wrong": (2, {"reward": 0}, None),
        "slow-model": (1, {"reward": 1}, "AgentTimeoutError"),
        "slow-command": (1, {"reward": 0}, "AgentTimeoutError"),
        "faulty": (1, None, "ApiError"),
    }
    [failed, _] = [step.observation.results[0] for step in trajectories["right"].steps if step.observation]
    assert failed.extra and "No such file or directory\n\nexit status 1" in str(failed.content)
