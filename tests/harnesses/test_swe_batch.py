"""The recipe that writes predictions for SWE-bench."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from model import Json, Model, call, say
from programs import RECORD, REPLAY, attempt, python, run, write_config

FIX = "sed -i s/-/+/ add.sh && git rm -q old.txt && mkdir docs && printf 'It adds.' > docs/add.txt"
# What the tests write must stay out of the patch.
TESTS = 'touch tested; test "$(sh add.sh 2 3)" = 5'
INSTALL = '/usr/bin/python3 -m pip install --quiet --no-index --no-build-isolation --target "$TMPDIR/site" .'
# What swebench 5.0.2 tries, in turn.
SWE_BENCH_APPLIES = ["git apply --verbose", "git apply --verbose --3way", "git apply --verbose --reject", "patch --batch --forward --fuzz=5 -p1 -i"]


@pytest.fixture(autouse=True)
def instances(model: Model) -> None:
    write_config({"nexus.tool.shell": {}})
    model.scripts = {
        "shop__right-1": [call("shell", command=FIX), say("Fixed.")],
        "shop__wrong-2": [call("shell", command=f"cat {Path.cwd()}/hidden/*/run.sh; sed -i 's/-/*/' add.sh"), say("Fixed.")],
    }
    for name in model.scripts:
        repository, hidden = Path("repos", name), Path("hidden", name)
        repository.mkdir(parents=True)
        hidden.mkdir(parents=True)
        (repository / "add.sh").write_text("echo $(($1 - $2))\n")
        (repository / "old.txt").write_text("It subtracts.\n")
        (hidden / "run.sh").write_text(TESTS)
        git = ["git", "-C", str(repository), "-c", "user.name=Test", "-c", "user.email=test@example.com"]
        run(*git, "init")
        run(*git, "add", ".")
        run(*git, "commit", "--message=Base")
        with open("instances.jsonl", "a") as lines:
            print(json.dumps({"instance_id": name, "problem_statement": f"{name} adds wrongly."}), file=lines)


def predictions() -> list[Json]:
    return [json.loads(line) for line in Path("predictions.jsonl").read_text().splitlines()]


def test_each_patch_applies_and_earns_the_grade_that_nexus_gave() -> None:
    resolved = json.loads(python("swe_batch.py"))
    assert resolved == {"shop__right-1": True, "shop__wrong-2": False}

    changed = {}
    for prediction in predictions():
        assert prediction.keys() == {"instance_id", "model_name_or_path", "model_patch"}
        name = prediction["instance_id"]
        run("git", "-C", f"repos/{name}", "apply", stdin=prediction["model_patch"])
        changed[name] = run("git", "-C", f"repos/{name}", "status", "--porcelain").splitlines()
        tested = attempt("sh", "-c", f"cd repos/{name} && sh ../../hidden/{name}/run.sh")
        assert (tested.returncode == 0) == resolved[name]
    assert changed == {"shop__right-1": [" M add.sh", " D old.txt", "?? docs/"], "shop__wrong-2": [" M add.sh"]}


@pytest.mark.parametrize("apply", SWE_BENCH_APPLIES)
def test_a_patch_applies_where_the_package_is_installed_though_the_agent_installed_it_too(model: Model, apply: str) -> None:
    name = "shop__right-1"
    repository = Path("repos", name)
    (repository / ".gitignore").write_text("/build\n")
    (repository / "setup.py").write_text("import setuptools\nsetuptools.setup(name='shop', py_modules=['shop'])\n")
    (repository / "shop.py").write_text("JARS = 1\n")
    run("sh", "-c", f"cd {repository} && git add . && git -c user.name=Test -c user.email=test@example.com commit -qm Package")
    # SWE-bench's image has the package installed from its source.
    run("sh", "-c", f"cp -a {repository} image && cd image && git status && {INSTALL}", TMPDIR=str(Path.cwd()))

    model.scripts[name] = [call("shell", command=f"echo 'JARS = 2' > shop.py && {INSTALL} && ls && {FIX}"), say("Fixed.")]
    assert json.loads(python("swe_batch.py"))[name] and "shop.egg-info" in str(model.requests)
    Path("patch.diff").write_text(predictions()[0]["model_patch"])
    run("sh", "-c", f"cd image && {apply} ../patch.diff && {TESTS} && grep -qx 'JARS = 2' shop.py")


def test_the_agent_cannot_read_the_hidden_tests(model: Model) -> None:
    python("swe_batch.py")
    seen = str(model.requests)
    assert "cat: " in seen and "touch tested" not in seen


def test_a_replay_gives_the_same_grades_and_patches_with_no_repositories(model: Model) -> None:
    resolved, patches = python("swe_batch.py", **RECORD), predictions()
    assert sorted(json.loads(resolved).values()) == [False, True]
    model.stop()
    shutil.rmtree("repos")
    shutil.rmtree("hidden")
    assert (python("swe_batch.py", **REPLAY), predictions()) == (resolved, patches)


def test_a_providers_fault_is_not_graded(model: Model) -> None:
    del model.scripts["shop__wrong-2"]
    done = attempt(sys.executable, "swe_batch.py")
    assert done.returncode == 1 and "RUN_FAILED" in done.stderr
    assert json.loads(done.stdout) == {"shop__right-1": True}
    assert [prediction["instance_id"] for prediction in predictions()] == ["shop__right-1"]
