"""An environment for Harbor that needs no Docker: a root folder that borrows the host's /usr."""

import asyncio
import shutil
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities

UNSHARE = ["unshare", "--map-root-user", "--mount", "--net", "--pid", "--kill-child"]
ENTER = """
mount --rbind -o ro /usr "$1/usr" && mount --bind /dev/null "$1/dev/null" &&
exec unshare --root="$1" --wd="$2" /bin/bash -c "$3"
"""


class LocalEnvironment(BaseEnvironment):
    @staticmethod
    def type() -> str:
        return "local"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(disable_internet=True)

    def _validate_definition(self) -> None:
        pass

    def on_host(self, path: str) -> Path:
        return Path("roots", self.session_id, path.lstrip("/")).absolute()

    async def start(self, force_build: bool) -> None:
        for folder in ["usr", "dev", "tmp", "logs/agent", "logs/verifier", "logs/artifacts"]:
            self.on_host(folder).mkdir(parents=True)
        for link in ["bin", "lib", "lib64"]:
            self.on_host(link).symlink_to(f"usr/{link}")
        self.on_host("dev/null").touch()
        await self.upload_dir(self.environment_dir, "/app")

    async def stop(self, delete: bool) -> None:
        shutil.rmtree(self.on_host("/"))

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        shutil.copy(source_path, self.on_host(target_path))

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        shutil.copytree(source_dir, self.on_host(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        shutil.copy(self.on_host(source_path), target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        shutil.copytree(self.on_host(source_dir), target_dir, dirs_exist_ok=True)

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        process = await asyncio.create_subprocess_exec(
            *[*UNSHARE, "sh", "-c", ENTER, "sh", str(self.on_host("/")), cwd or "/app", command],
            env={"PATH": "/usr/bin", **(env or {})},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        try:
            stdout, stderr = await asyncio.wait_for(process.communicate(), timeout_sec)
        finally:
            if process.returncode is None:
                process.kill()
        return ExecResult(stdout=stdout.decode(), stderr=stderr.decode(), return_code=await process.wait())
