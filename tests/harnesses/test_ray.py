"""The Ray recipe, on a real cluster whose nodes are process namespaces."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from model import SILENCE, Model, say
from programs import attempt, run, write_root

REQUESTS, PART_SIZE, TASKS = 24, 6, 7
# Ray prints lines of its own around this, at any moment.
ALL_ANSWERED = json.dumps({"answered": REQUESTS, "failed": 0})
# The third request of each of the first two parts.
STALLING = [2, PART_SIZE + 2]
# Given 127.0.0.1, Ray would look for a route out, to learn a better address.
HEAD, *WORKERS = "127.0.0.2", "127.0.0.3", "127.0.0.4"
RAY = Path(sys.executable).with_name("ray")
SETTINGS = {
    "RAY_ADDRESS": f"{HEAD}:6379",
    "no_proxy": ",".join(["127.0.0.1", HEAD, *WORKERS]),
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "1000",
}

Node = subprocess.Popen[bytes]
pytestmark = pytest.mark.isolated


def question(number: int) -> str:
    return f"Question {number}."


def asked(model: Model) -> Counter[str]:
    return Counter(request["messages"][-1]["content"] for request in model.requests)


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def kill_the_next_nexus() -> None:
    link = Path(shutil.which("nexus") or "")
    script = f'#!/bin/sh\nmkdir killed 2>/dev/null && kill -KILL $$\nexec {shlex.quote(str(link.resolve()))} "$@"\n'
    link.unlink()
    link.write_text(script)
    link.chmod(0o755)


def start_node(address: str, *flags: str) -> Node:
    machine = ["unshare", "--pid", "--mount-proc", "--kill-child"]
    usual = ["--block", f"--node-ip-address={address}", "--min-worker-port=0", "--max-worker-port=0"]
    node = subprocess.Popen([*machine, RAY, "start", *usual, "--object-store-memory=100000000", *flags], stdout=subprocess.PIPE)
    assert node.stdout and any(b"Ray runtime started" in line for line in node.stdout)
    return node


def cut_power(node: Node) -> None:
    """Kills the node's init, which ends only after all the rest. They would outlive a killed `unshare` for a moment."""
    os.kill(int(Path(f"/proc/{node.pid}/task/{node.pid}/children").read_text()), signal.SIGKILL)
    node.wait()


@pytest.fixture
def workers(model: Model) -> Iterator[list[Node]]:
    os.environ |= SETTINGS
    run(RAY, "get-auth-token", "--generate")
    # pytest's own folders have names too long for Ray's sockets.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as temp:
        head = start_node(HEAD, "--head", "--num-cpus=0", "--include-dashboard=false", f"--temp-dir={temp}")
        workers = [start_node(address, f"--address={HEAD}:6379", "--num-cpus=1") for address in WORKERS]
        yield workers
        for node in [*workers, head]:
            node.kill()
            node.wait()


def test_every_request_is_answered_once_though_a_worker_dies(model: Model, workers: list[Node]) -> None:
    with open("requests.jsonl", "w") as file:
        for number in range(REQUESTS):
            request = {"schema": 1, "config_path": "agent.yaml", "user_input": question(number), "metadata": {"n": number}}
            print(json.dumps(request), file=file)
    answers = {question(number): [say(f"Answer {number}.")] for number in range(REQUESTS)}
    model.scripts = answers | {question(number): [SILENCE] for number in STALLING}

    command = [sys.executable, "on_ray.py", ".", f"--part-size={PART_SIZE}", "--jobs=1", "--timeout=3m"]
    driver = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    wait_until(lambda: all(asked(model)[question(number)] for number in STALLING) or driver.poll() is not None)
    cut_power(workers[0])
    model.scripts = answers
    model.break_silence()
    printed, _ = driver.communicate(timeout=180)
    assert ALL_ANSWERED in printed

    written = Path("responses.jsonl").read_text()
    responses = [json.loads(line) for line in written.splitlines()]
    pairs = [(response["metadata"]["n"], response["final_assistant_message"]) for response in responses]
    assert pairs == [(number, f"Answer {number}.") for number in range(REQUESTS)]
    # Only the one that the dead worker had in flight.
    repeated = asked(model) - Counter(answers.keys())
    assert repeated in [Counter([question(number)]) for number in STALLING]

    run(*command)
    assert (Path("responses.jsonl").read_text(), len(model.requests)) == (written, REQUESTS + 1)
    parts = [Path(part) for part in Path("parts.txt").read_text().split()]
    misused = attempt(*command, "--part-size=100", "--no-such-flag")
    assert misused.returncode == 1 and "unexpected argument '--no-such-flag'" in misused.stderr
    kill_the_next_nexus()
    assert ALL_ANSWERED in run(*command, "--part-size=100")
    assert Path("killed").exists()

    model.stop()
    replays = [run("nexus", "eval", "batch", part / "requests.jsonl", "--replay", part / "recordings") for part in parts]
    assert "".join(replays) == written


def test_each_task_of_a_benchmark_is_graded_once_though_a_worker_dies(model: Model, workers: list[Node]) -> None:
    write_root("image")
    for number in range(TASKS):
        task = Path(f"tasks/task-{number}")
        (task / "tests").mkdir(parents=True)
        (task / "task.toml").write_text('[environment]\ndocker_image = "127.0.0.1:1/absent"\n')
        (task / "instruction.md").write_text(question(number))
        (task / "tests/test.sh").write_text("#!/bin/bash\necho 1 > /logs/verifier/reward.txt\n")
    answers = {question(number): [say("Done.")] for number in range(TASKS)}
    # The second task of each of the first two shards.
    stalling = {question(number): [SILENCE] for number in [3, 4]}
    model.scripts = answers | stalling

    flags = ["--shards=3", f"--limit={TASKS - 1}", "--agent=agent.yaml", "--image=image", "--parallel=1", "--allow-one-user"]
    driver = subprocess.Popen([sys.executable, "on_ray.py", ".", *flags], stdout=subprocess.PIPE, text=True)
    wait_until(lambda: all(asked(model)[it] for it in stalling) or driver.poll() is not None)
    cut_power(workers[0])
    model.scripts = answers
    model.break_silence()
    printed, _ = driver.communicate(timeout=180)
    assert driver.returncode == 0, printed

    [report] = Path("reports").glob("*/report.json")
    assert [trial["case_id"] for trial in json.loads(report.read_text())["cases"]] == [f"task-{number}" for number in range(TASKS - 1)]
    assert asked(model) - Counter(answers.keys()) in [Counter([it]) for it in stalling]
    model.stop()
    assert f"{TASKS - 1} passed" in run("nexus", "eval", "run", "--cases-dir=tasks", f"--limit={TASKS - 1}", "--replay=tapes")
