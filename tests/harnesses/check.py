"""Extracts the shims from docs/harnesses.md, and runs them against the real packages.

Usage: check.py PATH_TO_NEXUS
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from inspect_ai.log import EvalLog, read_eval_log

PAGE = Path(__file__).parents[2] / "docs" / "harnesses.md"
AGENT = """
core: {models: {default: main, main: {provider: nexus.llm.openai, model: scripted}}}
plugins: {active: [nexus.agent.react, nexus.llm.openai, nexus.tool.file]}
"""


class Provider(BaseHTTPRequestHandler):
    """Lists the files, and then answers Paris whatever was asked."""

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        call = {"id": "call_1", "function": {"name": "list_files", "arguments": '{"path": "."}'}}
        message = {"content": "Paris"} if request["messages"][-1]["role"] == "tool" else {"tool_calls": [call]}
        body = json.dumps({"choices": [{"message": message}], "usage": {"prompt_tokens": 10, "completion_tokens": 3}})
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def python(*arguments: str, **variables: str) -> str:
    done = subprocess.run([sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def inspect_eval(logs: str, **variables: str) -> EvalLog:
    """`inspect eval` exits 0 whatever happens, so the log is what counts."""
    python("-m", "inspect_ai._cli.main", "eval", "inspect_task.py", "--model=none", f"--log-dir={logs}", **variables)
    [path] = Path(logs).iterdir()
    return read_eval_log(path)


def scores(log: EvalLog) -> dict[str | int, object]:
    assert log.status == "success" and log.samples, log.error
    for sample in log.samples:
        assert sample.output.completion == "Paris"
        assert [message.role for message in sample.messages] == ["user", "assistant", "tool", "assistant"]
        assert [(usage.input_tokens, usage.output_tokens) for usage in sample.model_usage.values()] == [(20, 6)]
    return {sample.id: (sample.scores or {})["includes"].value for sample in log.samples}


def check(server: ThreadingHTTPServer) -> None:
    assert python("run_agent.py").strip() == "Paris"
    assert re.search(r"50\.00%.*contains", python("braintrust_eval.py"))

    recorded = scores(inspect_eval("live", NEXUS_EVAL_RECORD="recordings"))
    assert recorded == {"france": "C", "japan": "I"}
    server.shutdown()
    server.server_close()
    assert scores(inspect_eval("replayed", NEXUS_EVAL_REPLAY="recordings", OPENAI_API_KEY="")) == recorded

    missed = inspect_eval("missed", NEXUS_EVAL_REPLAY="empty")
    assert missed.status == "error" and missed.error and "RUN_FAILED" in missed.error.message


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ |= {
        "PATH": f"{Path(sys.argv[1]).resolve().parent}{os.pathsep}{os.environ['PATH']}",
        "OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1",
        "OPENAI_API_KEY": "not-a-real-key",
        "no_proxy": "127.0.0.1",
    }
    shims = re.findall(r"```python\n# (\S+\.py)\n(.*?)```", PAGE.read_text(), re.DOTALL)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, text in [("agent.yaml", AGENT), *shims]:
            Path(name).write_text(text)
        check(server)
    print(f"{len(shims)} shims work")


if __name__ == "__main__":
    main()
