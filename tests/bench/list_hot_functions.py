"""Adds to the lists in `shell/build/hot/`: the functions that short runs call. It needs valgrind and nm.

NEXUS_KEEP_SYMBOLS=1 cargo rustc --release -p nexus-shell --bin nexus -- -C strip=none
python3 tests/bench/list_hot_functions.py target/release/nexus
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

LISTS = Path(__file__).parents[2] / "shell/build/hot"
# What differs from one build to the next: hashes, which may be cut short, and references back over them.
UNSTABLE = re.compile(r"17h[0-9a-f]*(E.*)?$|\.llvm\.\d+|\.\d+$|(?<=Cs)[0-9a-zA-Z]+_|(?<=B)[0-9a-zA-Z]{1,2}_")
# Valgrind cannot follow a run that has commands.
UNSEEN = [f"_ZN5nexus7sandbox{len(name)}{name}" for name in ["commands", "confinement", "environment", "keeper", "waiting"]]
CALLGRIND = ["valgrind", "--tool=callgrind", "--dump-instr=yes", "--compress-pos=no", "--compress-strings=no", "--demangle=no"]


def request(*calls: object) -> str:
    active = ["nexus.agent.react", "nexus.tool.file"] if calls else ["nexus.agent.react"]
    mocks = [*({"tool_calls": [call]} for call in calls), {"content": "Done."}]
    config = "plugins:\n  active:\n" + "".join(f"  - {name}\n" for name in active)
    config += f"  nexus.agent.react: {{}}\n  nexus.io.test:\n    mock_responses: {json.dumps(mocks)}\n"
    return json.dumps({"schema": 1, "config_inline": config, "user_input": "Go."})


def engine_symbols(binary: Path, folder: Path) -> dict[int, str]:
    """By their offsets in the engine's code."""
    data = binary.read_bytes()
    end = data.index(b"end of nexus_engine")
    (folder / "engine").write_bytes(data[data.rindex(b"\x7fELF\x02\x01\x01\xc8", 0, end) : end])
    listed = subprocess.check_output(["nm", folder / "engine"], text=True)
    return {int(offset, 16): name for offset, name in re.findall(r"^(\w+) . wasm\[0\]::function\[\d+\]::(.+)", listed, re.MULTILINE)}


def called(binary: Path, flags: list[str], stdin: str) -> tuple[list[str], list[str]]:
    """The shell's functions, and the engine's."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "project").mkdir()
        (folder / "project/note").write_text("oolong\n")
        command = [*CALLGRIND, "--trace-syscalls=yes", "--callgrind-out-file=calls", str(binary), "eval", "--inspect-mode", *flags]
        log = subprocess.run(command, input=stdin, text=True, cwd=folder, capture_output=True, check=True).stderr
        calls, symbols = (folder / "calls").read_text(), engine_symbols(binary, folder)
    # The engine's code is all that is ever made executable.
    [start] = re.findall(r"sys_mprotect \( (\w+), \d+, 5 \)", log)
    ran = {int(address, 16) - int(start, 16) for address in re.findall(r"^(0x\w+) ", calls, re.MULTILINE)}
    shell = re.findall(r"^fn=(main$|_[ZR][^'\n]*)", calls, re.MULTILINE)
    return sorted(shell), sorted(name for offset, name in symbols.items() if offset in ran)


def write(list_name: str, names: list[str]) -> None:
    globs = (UNSTABLE.sub("*", name).rstrip("*") + "*\n" for name in names)
    # What is inlined differs a little with every build, so earlier names stay. Empty the file to start afresh.
    earlier = (LISTS / list_name).read_text().splitlines(keepends=True)
    (LISTS / list_name).write_text("".join(dict.fromkeys([*globs, *earlier])))


def main(binary: Path) -> None:
    # The shortest run comes first, so that its functions lie together.
    shell, engine = called(binary, [], request())
    read = {"name": "read_file", "arguments": json.dumps({"path": "note"})}
    more_shell, more_engine = called(binary, ["--workspace=project"], request(read))
    write("shell.txt", shell + more_shell + UNSEEN)
    write("engine.txt", engine + more_engine)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
