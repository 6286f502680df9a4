"""Keeps every peer, and nexus, away from the machine's credentials and from other machines."""

import os
from collections.abc import Iterator
from unittest import mock

import pytest

pytest.register_assert_rewrite("agent", "script")

NOWHERE = "http://127.0.0.1:1"


@pytest.fixture(autouse=True, scope="session")
def bare_environment(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path_factory.mktemp("home")),
        "AWS_EC2_METADATA_DISABLED": "true",
        "http_proxy": NOWHERE,
        "https_proxy": NOWHERE,
        "no_proxy": "127.0.0.1",
    }
    with mock.patch.dict(os.environ, variables, clear=True):
        yield
