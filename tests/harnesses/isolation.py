"""Gives a test marked `isolated` a machine of its own: only loopback, every port, and no process left."""

import fcntl
import os
import socket
import struct
import subprocess
import sys

import pytest

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
INSIDE = "NEXUS_TEST_ISOLATED"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "isolated: runs in namespaces of its own")
    if INSIDE in os.environ:
        with socket.socket() as handle:
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


class Isolated(pytest.Item):
    """Stands in for the test, and has another pytest run it."""

    def runtest(self) -> None:
        command = [*UNSHARE, sys.executable, "-m", "pytest", "-p", "no:cacheprovider", f"{self.path}::{self.name}"]
        done = subprocess.run(command, env=os.environ | {INSIDE: "1"}, capture_output=True, text=True, timeout=600)
        if done.returncode != 0:
            pytest.fail(done.stdout + done.stderr, pytrace=False)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for index, item in enumerate(items):
        if item.get_closest_marker("isolated") and item.parent and INSIDE not in os.environ:
            items[index] = Isolated.from_parent(item.parent, name=item.name)
