"""Each guide, followed as it is written, with a scripted model in place of the real one."""

import hashlib
import json
import os
import platform
import shutil
import sys
import threading
from contextlib import chdir
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import yaml

from conftest import BINARY
from guide import follow
from model import Model, call, say
from programs import attempt, run, write_root

SHOP = say("From 9 AM; in 2 days; for 30 days.")


@pytest.fixture(autouse=True)
def reader(folder: None) -> None:
    """Has what the guides ask a reader to install, and is known to git."""
    os.environ["PATH"] += f"{os.pathsep}{Path(sys.executable).parent}"
    run("git", "config", "--global", "user.name", "n")
    run("git", "config", "--global", "user.email", "n@example.com")


def passes_in_ci() -> bool:
    """Runs the workflow's own commands in a clone, with a release on loopback."""
    release, temp = Path("../release").resolve(), Path("../runner").resolve()
    for folder in [release, temp]:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    name = f"nexus-{platform.machine()}-unknown-linux-musl"
    (release / name).symlink_to(BINARY)
    (release / "SHA256SUMS").write_text(f"{hashlib.sha256(BINARY.read_bytes()).hexdigest()}  {name}\n")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=str(release)))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    run("git", "clone", "--quiet", ".", temp / "clone")
    workflow = yaml.safe_load((temp / "clone/.github/workflows/evals.yml").read_text())
    variables = workflow["env"] | {
        "NEXUS_RELEASE": f"http://127.0.0.1:{server.server_port}",
        "RUNNER_TEMP": str(temp),
        "GITHUB_STEP_SUMMARY": str(temp / "summary.md"),
        "OPENAI_API_KEY": "",
    }
    scripts = [step["run"] for step in workflow["jobs"]["evals"]["steps"] if "run" in step]
    done = [attempt("env", "-C", temp / "clone", "bash", "-ec", script, **variables) for script in scripts]
    server.shutdown()
    server.server_close()
    assert " passed, " in (temp / "summary.md").read_text(), done
    return all(step.returncode == 0 for step in done)


def test_call_it_from_a_harness(model: Model) -> None:
    model.scripts = {"France": [say("Paris")], "Japan": [say("Tokyo")], "": [say("Which order?")]}
    list(follow("docs/harness.md"))
    [log] = Path.home().glob("try-harness/logs/*.eval")
    assert json.loads(run("inspect", "log", "dump", "--header-only", log))["status"] == "success"


def test_grade_in_ci(model: Model) -> None:
    model.scripts = {"is polite": [say('{"pass": true, "reason": "It is."}')], "": [SHOP]}
    commits = 0
    for commands in follow("docs/ci.md"):
        if "git commit" in commands:
            commits += 1
            with chdir(Path.home() / "try-ci"):
                assert passes_in_ci()
    # Three rows are asked once and judged once, and then both for three epochs.
    assert (commits, len(model.requests)) == (4, 3 * 2 * 4)

    with chdir(Path.home() / "try-ci"):
        assert "warmly" in run("git", "log", "--patch", "evals/recordings")
        run("sed", "-i", "s/warmly/at length/", "evals/agent.yaml")
        run("git", "commit", "--all", "--message", "Say more")
        assert not passes_in_ci()


@pytest.mark.isolated
def test_run_a_benchmark(model: Model) -> None:
    # The machine's own programs stand in for Debian's, so that nothing is pulled.
    Path("storage.conf").write_text(f'[storage]\ndriver = "vfs"\ngraphroot = "{Path.cwd()}/store"\nrunroot = "{Path.cwd()}/run"\n')
    os.environ |= {"CONTAINERS_STORAGE_CONF": f"{Path.cwd()}/storage.conf", "BUILDAH_ISOLATION": "chroot"}
    write_root("root")
    container = run("buildah", "from", "scratch").strip()
    run("buildah", "add", container, "root", "/")
    run("buildah", "commit", container, "docker.io/library/debian:stable-slim")
    model.scripts = {"": [call("shell", command="sort -u teas.txt > sorted.txt"), say("Sorted.")]}
    list(follow("docs/benchmark.md"))
    assert len(model.requests) == 2


@pytest.mark.isolated
def test_run_what_you_do_not_trust(model: Model) -> None:
    model.scripts = {"": [SHOP]}
    list(follow("docs/untrusted.md"))
    assert len(model.requests) == 3
