"""Runs a dataset or a benchmark on a Ray cluster. Ray schedules and retries, and Nexus resumes.

    python on_ray.py /shared/run --jobs 16                            # its requests.jsonl
    python on_ray.py /shared/run --shards 40 --model openai/gpt-5     # its tasks/

Other flags go to `nexus eval batch`, or with --shards to `nexus eval run` and `prepare`.
"""

import argparse
import hashlib
import itertools
import json
import subprocess
import sys
from pathlib import Path

import ray
import ray.data

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("shared", type=lambda path: Path(path).resolve())
parser.add_argument("--part-size", type=int, default=1000)
parser.add_argument("--shards", type=int)
# Whether `prepare` and `run` both take each, or only `prepare` does.
for names, takers in [
    ("--case --exclude --tags --limit --image-cache --timeout-multiplier", "both"),
    ("--builder --registry-mirror", "prepare"),
]:
    for name in names.split():
        parser.add_argument(name, dest=takers, action="append", default=[], type=f"{name}={{}}".format)
options, flags = parser.parse_known_args()
flags += options.both if options.shards else options.both + options.prepare
shared: Path = options.shared


def nexus(*arguments: str | Path) -> tuple[int, str]:
    """Gives the exit status and stderr."""
    done = subprocess.run(["nexus", "eval", *arguments], cwd=shared, stderr=subprocess.PIPE, text=True)
    sys.stderr.write(done.stderr)
    return done.returncode, done.stderr


def split() -> list[Path]:
    """A part is named by its content, so an edited one runs again and the others do not."""
    parts: list[Path] = []
    with open(shared / "requests.jsonl", encoding="utf-8-sig", errors="surrogateescape") as file:
        requests = (line.rstrip() + "\n" for line in file if line.strip())
        while text := "".join(itertools.islice(requests, options.part_size)).encode(errors="surrogateescape"):
            part = shared / "parts" / f"{len(parts):06}-{hashlib.sha256(text).hexdigest()[:12]}"
            part.mkdir(parents=True, exist_ok=True)
            (part / "requests.jsonl").write_bytes(text)
            parts.append(part)
    return parts


def answer(row: dict[str, str]) -> dict[str, int]:
    part = Path(row["folder"])
    requests, out = part / "requests.jsonl", part / "responses.jsonl"
    status, stderr = nexus("batch", requests, "--out", out, "--resume", "--record", part / "recordings", *flags)
    # A failed response is an answer too, so the exit status cannot say whether the part is done.
    responses = out.read_bytes().split(b"\n")[:-1] if out.exists() else []
    if len(responses) != requests.read_bytes().count(b"\n") or "cannot resume" in stderr:
        raise RuntimeError(f"{part} is unfinished, with status {status}: {stderr}")
    return {"answered": len(responses), "failed": sum(json.loads(line)["error"] is not None for line in responses)}


def grade(row: dict[str, str]) -> dict[str, str]:
    folder = Path(row["folder"])
    share = ["--cases-dir=tasks", f"--shard={folder.name}/{options.shards}"]
    earlier = {(path, path.read_bytes()) for path in folder.glob("*/report.json")}
    # A task whose image cannot be made is left out of the scores, and the rest still run.
    nexus("prepare", *share, *options.both, *options.prepare)
    status, stderr = nexus("run", *share, "--live", "--resume", "--record=tapes", "--report-dir", folder, *flags)
    written = {(path, path.read_bytes()) for path in folder.glob("*/report.json")} - earlier
    trials = [trial for _, report in written for trial in json.loads(report)["cases"]]
    if (status != 0 and not written) or any(trial.get("cause") == "signal" for trial in trials):
        raise RuntimeError(f"{folder} is unfinished, with status {status}: {stderr}")
    return row


def rows(folders: list[Path]) -> ray.data.Dataset:
    return ray.data.from_items([{"folder": str(folder)} for folder in folders], override_num_blocks=len(folders))


ray.init()
# Ray retries a lost node's work by itself. These are a lock that such a node still holds, and signals.
context = ray.data.DataContext.get_current()
context.retried_map_errors = ["another batch is writing", "is still going", "stopped by SIG", "with status -"]
context.max_map_retries = 10

if options.shards:
    shards = [shared / f"shards-of-{options.shards}" / str(index) for index in range(options.shards)]
    rows(shards).map(grade, num_cpus=1).take_all()
    sys.exit(nexus("merge", *shards, "--report-dir=reports")[0])

parts = split() or sys.exit("requests.jsonl has no requests")
(shared / "parts.txt").write_text("".join(f"parts/{part.name}\n" for part in parts))
totals = rows(parts).map(answer, num_cpus=1).take_all()
with open(shared / "responses.jsonl", "wb") as joined:
    joined.writelines((part / "responses.jsonl").read_bytes() for part in parts)
print(json.dumps({key: sum(total[key] for total in totals) for key in ["answered", "failed"]}))
