"""Runs nexus and the recipes, in the current folder."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from model import PRICES, Json

REPOSITORY = Path(__file__).resolve().parents[2]
RECORD = {"NEXUS_EVAL_RECORD": "recordings"}
REPLAY = {"NEXUS_EVAL_REPLAY": "recordings"}


def write_config(plugins: dict[str, Json] | None = None) -> None:
    """Writes `agent.yaml`: a ReAct agent on the scripted model, and these plugins with their settings."""
    blocks = {"nexus.agent.react": {}, "nexus.llm.openai": {"pricing": {"scripted": PRICES}}} | (plugins or {})
    models = {"default": "main", "main": {"provider": "nexus.llm.openai", "model": "scripted"}}
    Path("agent.yaml").write_text(json.dumps({"core": {"models": models}, "plugins": {"active": [*blocks], **blocks}}))


def attempt(*command: str | Path, stdin: str = "", **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, input=stdin, env=os.environ | variables, capture_output=True, text=True, timeout=180)


def run(*command: str | Path, stdin: str = "", **variables: str) -> str:
    done = attempt(*command, stdin=stdin, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def python(*arguments: str, **variables: str) -> str:
    return run(sys.executable, *arguments, **variables)


def ask(request: Json, *flags: str, **variables: str) -> Json:
    """The response to a request of schema 2, whether or not it is an error."""
    line = json.dumps({"schema": 2, "config_path": "agent.yaml", **request})
    done = attempt("nexus", "eval", "--inspect-mode", *flags, stdin=line, **variables)
    assert done.stdout, done.stderr
    response: Json = json.loads(done.stdout)
    return response


def write_root(folder: str) -> None:
    """Writes a root file system with a shell and little else: no Node, no Python, and few libraries."""
    tools = [f"/bin/{name}" for name in ["bash", "cat", "chmod", "sh", "sort", "tee"]]
    libraries = re.findall(r"(/\S+) \(", run("ldd", *tools))
    libc = next(path for path in libraries if path.endswith("/libc.so.6"))
    of_libc = [libc.replace("libc.so.6", name) for name in ["libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"]]
    for path in {*tools, *libraries, *of_libc}:
        Path(folder, path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, f"{folder}{path}")
