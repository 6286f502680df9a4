"""Follows a guide as a reader would."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from programs import REPOSITORY, attempt

# A block of commands, and the block of output, if any, that comes before the next.
STEP = re.compile(r"```sh\n(.*?)```(?:(?:(?!```).)*```text\n(.*?)```)?", re.DOTALL)


def follow(page: str) -> Iterator[str]:
    """Runs each block of commands, and then yields it. Only one that ends in `# exits 1` may fail.

    Each line of the output that the page shows must be a part of what was printed.
    """
    shutil.copytree(REPOSITORY / "docs/examples", "docs/examples")
    place = Path("place").resolve()
    place.write_text(".")
    steps: list[tuple[str, str]] = STEP.findall((REPOSITORY / page).read_text())
    assert steps
    for commands, shown in steps:
        stay = f'cd "$(cat {place})"; trap "pwd > {place}" EXIT'
        done = attempt("bash", "-ec", f"{stay}\n{commands}")
        printed = done.stdout + done.stderr
        assert done.returncode == commands.endswith("# exits 1\n"), commands + printed
        for line in shown.splitlines():
            assert line.strip() in printed, commands + printed
        yield commands
