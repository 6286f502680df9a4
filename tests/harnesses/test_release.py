"""What `.ci/release` has put in `dist/`, used as a newcomer would use it."""

import hashlib
import json
import os
import platform
import shutil
import socket
import ssl
import struct
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest

from conftest import OFFLINE
from model import Json, Model, say
from programs import REPOSITORY, attempt, python, run

DIST = REPOSITORY / "dist"
BINARY = DIST / f"nexus-{platform.machine()}-unknown-linux-musl"
HOST = "model.test"
# A build needs the toolchain and the registries, which the fixtures take away.
OF_THE_USER = {name: value for name, value in os.environ.items() if OFFLINE.get(name) != value}
builds = pytest.mark.skipif("NEXUS_TEST_BUILDS" not in os.environ, reason="a build from cold; set NEXUS_TEST_BUILDS=1")

pytestmark = pytest.mark.skipif(not DIST.exists() and "CI" not in os.environ, reason="run .ci/release first")


def assert_runs_the_example(*nexus: str | Path) -> None:
    shutil.copytree(REPOSITORY / "docs/examples", "docs/examples")
    printed = run(*nexus, "eval", "--inspect-mode", stdin=Path("docs/examples/request.json").read_text())
    assert json.loads(printed)["final_assistant_message"] == "The list has oolong and sencha."


def assert_serves_a_newcomer(*nexus: str | Path) -> None:
    assert_runs_the_example(*nexus)
    run(*nexus, "init", "evals")
    assert "3 passed" in run(*nexus, "eval", "run", "--cases-dir", "evals")


def build(*command: str | Path) -> None:
    subprocess.run(command, env=OF_THE_USER, check=True, timeout=3600)


def wheel() -> Path:
    [only] = DIST.glob("*.whl")
    return only


def test_every_file_has_its_checksum() -> None:
    listed = {name: digest for digest, name in map(str.split, (DIST / "SHA256SUMS").read_text().splitlines())}
    files = [BINARY, wheel(), DIST / "NOTICES.txt", *DIST.glob("*.tar.gz")]
    assert listed == {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files} and len(files) == 4


def test_pip_installs_the_wheel() -> None:
    python("-m", "venv", "venv")
    run("venv/bin/pip", "install", "--no-index", wheel())
    assert_serves_a_newcomer("venv/bin/nexus")


def test_uvx_runs_the_wheel() -> None:
    assert_serves_a_newcomer(Path(sys.executable).with_name("uvx"), "--offline", "--python", sys.executable, "--from", wheel(), "nexus")


@builds
def test_pip_builds_the_sdist() -> None:
    python("-m", "venv", "venv")
    build("venv/bin/pip", "install", "--no-cache-dir", *DIST.glob("*.tar.gz"))
    assert_serves_a_newcomer("venv/bin/nexus")


@builds
def test_cargo_installs_from_git() -> None:
    build("cargo", "install", "--locked", "--git", REPOSITORY.as_uri(), "--root", "installed")
    assert_serves_a_newcomer("installed/bin/nexus")


def test_cargo_finds_one_package_to_install() -> None:
    # Asked for a binary that it lacks, Cargo stops once it has chosen the package.
    command = ["cargo", "install", "--locked", "--git", REPOSITORY.as_uri(), "--root", "installed", "--bin", "absent"]
    done = subprocess.run(command, env=OF_THE_USER, capture_output=True, text=True, timeout=300)
    assert "Installing nexus-shell" in done.stderr and "no bin target named `absent`" in done.stderr, done.stderr


def test_the_notices_cover_the_shell_the_components_and_what_is_no_crate() -> None:
    notices = (DIST / "NOTICES.txt").read_bytes().decode()
    for part in ["wasmtime ", "mimalloc ", "jsonschema ", "grep-searcher ", "sha1_smol ", "Apache License", "Daan Leijen", "Rich Felker", "Berri AI"]:
        assert part in notices, part
    assert "proptest" not in notices and "&quot;" not in notices
    with zipfile.ZipFile(wheel()) as archive:
        [name] = [name for name in archive.namelist() if name.endswith("/NOTICES.txt")]
        assert archive.read(name).decode() == notices


def enter_scratch() -> list[str]:
    """Makes the current folder a root with no library, /tmp, /proc or /dev. Gives the command that runs nexus there."""
    shutil.copy(BINARY, "nexus")
    return ["unshare", "--root=.", "--wd=/", "/nexus"]


@pytest.mark.isolated
def test_the_binary_needs_no_other_file() -> None:
    assert_runs_the_example(*enter_scratch())
    assert not list(Path().glob("nexus-inspect-*"))


@pytest.mark.isolated
def test_sessions_go_to_shared_memory_where_tmp_is_read_only() -> None:
    for folder in ["tmp", "dev/shm"]:
        Path(folder).mkdir(parents=True)
    run("mount", "--types=tmpfs", "--read-only", "none", "tmp")
    report = attempt(*enter_scratch(), "doctor").stdout
    assert "sessions: under /dev/shm" in report and "there is no /proc/self/exe" in report


@pytest.mark.isolated
def test_a_user_with_no_home_is_told_to_name_an_image_cache() -> None:
    Path("image").mkdir()
    del os.environ["HOME"]
    done = attempt(*enter_scratch(), "eval", "--inspect-mode", "--image=image", stdin="{}")
    assert "set HOME or --image-cache" in done.stdout and not Path("~").exists()


def serve_dns(server: socket.socket) -> None:
    """`HOST` is 127.0.0.1, and nothing else exists."""
    wanted = b"".join(bytes([len(label)]) + label.encode() for label in [*HOST.split("."), ""]) + struct.pack("!HH", 1, 1)
    record = struct.pack("!HHHIH4B", 0xC00C, 1, 1, 60, 4, 127, 0, 0, 1)
    while True:
        query, client = server.recvfrom(512)
        answers = [record] if query[12:] == wanted else []
        server.sendto(query[:2] + struct.pack("!5H", 0x8180, 1, len(answers), 0, 0) + query[12:] + b"".join(answers), client)


def certify() -> ssl.SSLContext:
    """Writes `ca.pem`, and gives a context with a certificate for `HOST`."""
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
    run(*new, "-subj", "/CN=Test CA", "-keyout", "ca.key", "-out", "ca.pem")
    leaf = ["-addext", f"subjectAltName=DNS:{HOST}", "-addext", "basicConstraints=CA:FALSE"]
    run(*new, "-subj", f"/CN={HOST}", "-CA", "ca.pem", "-CAkey", "ca.key", *leaf, "-keyout", "host.key", "-out", "host.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("host.pem", "host.key")
    return context


@pytest.mark.isolated
def test_the_binary_resolves_names_and_checks_certificates_by_itself() -> None:
    dns = socket.socket(type=socket.SOCK_DGRAM)
    dns.bind(("127.0.0.53", 53))
    threading.Thread(target=serve_dns, args=[dns], daemon=True).start()
    Path("etc").mkdir()
    Path("etc/resolv.conf").write_text("nameserver 127.0.0.53\n")
    model = Model(certify())
    model.scripts = {"Hello": [say("Hi.")]}
    os.environ |= {"OPENAI_BASE_URL": f"https://{HOST}:{model.server.server_port}/v1", "OPENAI_API_KEY": "not-a-real-key", "no_proxy": HOST}

    def greet(**variables: str) -> Json:
        request = json.dumps({"schema": 1, "config_path": "agent.yaml", "user_input": "Hello"})
        response: Json = json.loads(attempt(*enter_scratch(), "eval", "--inspect-mode", stdin=request, **variables).stdout)
        return response

    # With no roots at all, the error would be that there are none.
    assert "UnknownIssuer" in greet()["error"]["message"]
    assert greet(SSL_CERT_FILE="/absent.pem")["error"] and not model.requests
    assert greet(SSL_CERT_FILE="/ca.pem")["final_assistant_message"] == "Hi."
    Path("etc/ssl").mkdir()
    shutil.copy("ca.pem", "etc/ssl/cert.pem")
    assert greet()["final_assistant_message"] == "Hi."
