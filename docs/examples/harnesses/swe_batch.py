"""Writes `predictions.jsonl` for SWE-bench: `python swe_batch.py`. `agent.yaml` needs the shell tool.

    instances.jsonl                 an instance_id and a problem_statement on each line
    repos/<instance_id>/            the repository at its base commit
    hidden/<instance_id>/run.sh     the tests, which pass by exiting 0

Do not grant those folders, or each agent can read the others' tests. Add an `image` to a request
whose repository has dependencies. SWE-bench's own evaluation, which needs Docker, is untested.
"""

import json
import subprocess
from pathlib import Path

from run_agent import AGENTS_OWN, Json

requests: list[Json] = [
    {
        "schema": 2,
        "config_path": "agent.yaml",
        "user_input": instance["problem_statement"],
        "workspace": f"repos/{instance['instance_id']}",
        "tests": f"hidden/{instance['instance_id']}",
        "checks": [{"kind": "command", "run": 'sh "$NEXUS_TESTS/run.sh"'}],
        "metadata": {"id": instance["instance_id"], "epoch": 1},
    }
    for instance in map(json.loads, Path("instances.jsonl").read_bytes().splitlines())
]
done = subprocess.run(
    ["nexus", "eval", "batch", "--timeout=30m"],
    input="".join(json.dumps(request) + "\n" for request in requests).encode(),
    stdout=subprocess.PIPE,
)

resolved, errors = {}, {}
with open("predictions.jsonl", "w") as predictions:
    for request, line in zip(requests, done.stdout.splitlines(), strict=True):
        name, response = request["metadata"]["id"], json.loads(line)
        changes, error = response["changes"], response["error"]
        # An agent that ran out of time or context is graded on what it left.
        if error and error.get("cause") not in AGENTS_OWN or not changes["complete"]:
            errors[name] = error or f"the patch leaves out {changes['omitted']}"
            continue
        resolved[name] = all(check["pass"] for check in response["checks"])
        prediction = {"instance_id": name, "model_name_or_path": "nexus", "model_patch": changes["diff"]}
        print(json.dumps(prediction), file=predictions)

print(json.dumps(resolved))
if errors:
    raise SystemExit(f"Not graded: {errors}")
