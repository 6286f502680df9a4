"""`docs/suites.md`, followed from `nexus init` to the CI job and a comparison."""

import hashlib
import platform
import re
import shutil
import threading
from contextlib import chdir
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import yaml

from conftest import BINARY
from model import Model, say
from programs import REPOSITORY, attempt, run

GUIDE = (REPOSITORY / "docs/suites.md").read_text()


def block(holding: str) -> str:
    blocks: list[str] = re.findall(r"```\w+\n(.*?)```", GUIDE, re.DOTALL)
    return next(text for text in blocks if holding in text)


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


def test_a_newcomer_gets_a_green_job_and_a_comparison(model: Model) -> None:
    run("git", "init", "--quiet", "project")
    with chdir("project"):
        run("git", "config", "user.name", "n")
        run("git", "config", "user.email", "n@example.com")
        run("sh", "-ec", block("nexus init"))

        Path("evals/questions.csv").write_text(block("Ticket,"))
        Path("evals/suite.yaml").write_text(block("{{Ticket}}"))
        agent = Path("evals/agent.yaml")
        agent.write_text(agent.read_text().split("  # A scripted")[0].replace("gpt-5-mini", "scripted"))
        model.scripts = {"": [say("From 9 AM; in 2 days; for 30 days.")]}
        run("sh", "-ec", block("git commit"))
        assert len(model.requests) == 3 and passes_in_ci()

        printed = run("sh", "-ec", block("--agent evals/b.yaml").replace("$EDITOR", "sed -i s/briefly/warmly/"))
        assert len(model.requests) == 6 and "B less A is +0.000" in printed
        assert "warmly" in attempt("sh", "-c", block("eval diff evals")).stdout

        agent.write_text(agent.read_text().replace("briefly", "at length"))
        run("git", "commit", "--all", "--message", "Say more")
        assert not passes_in_ci()
