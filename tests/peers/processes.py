"""Runs a peer's server for as long as a test needs it."""

import os
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

START_SECONDS = 300


@contextmanager
def serving(command: Sequence[str | Path], health: str, **variables: str) -> Iterator[str]:
    """Gives the server's URL, once its `health` path answers. The command takes --host and --port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], env=os.environ | variables) as server:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not answers(url + health):
                assert server.poll() is None and time.monotonic() < deadline, f"{command[0]} did not start"
                time.sleep(0.2)
            yield url
        finally:
            server.kill()


def answers(url: str) -> bool:
    try:
        urllib.request.urlopen(url, timeout=10).close()
    except OSError:
        return False
    return True
