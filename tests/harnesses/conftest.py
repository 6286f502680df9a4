"""Runs each test in a folder that holds the recipes, away from credentials and other machines.

NEXUS_TEST_BINARY names a binary to use in place of the debug build.
"""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import pytest

pytest.register_assert_rewrite("programs")

import isolation
from model import Model
from programs import REPOSITORY, write_config

BINARY = Path(os.environ.get("NEXUS_TEST_BINARY", REPOSITORY / "target/debug/nexus")).resolve(strict=True)
NOWHERE = "http://127.0.0.1:1"
OFFLINE = {
    "HARBOR_TELEMETRY": "0",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "http_proxy": NOWHERE,
    "https_proxy": NOWHERE,
    "no_proxy": "127.0.0.1",
}
# Test modules import Harbor before any fixture runs.
os.environ |= OFFLINE


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(isolation)


@pytest.fixture(autouse=True)
def folder(tmp_path: Path, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    monkeypatch.chdir(tmp_path)
    shutil.copytree(REPOSITORY / "docs/examples/harnesses", tmp_path, dirs_exist_ok=True)
    write_config()
    programs = tmp_path_factory.mktemp("programs")
    (programs / "nexus").symlink_to(BINARY)
    variables = {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(tmp_path_factory.mktemp("home")),
        "OPENAI_BASE_URL": NOWHERE,
    }
    with mock.patch.dict(os.environ, variables | OFFLINE, clear=True):
        yield


@pytest.fixture
def model(folder: None) -> Iterator[Model]:
    model = Model()
    os.environ |= {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "not-a-real-key"}
    yield model
    model.stop()
