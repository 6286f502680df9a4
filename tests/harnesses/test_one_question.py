"""The recipes for plain `subprocess` and for Braintrust."""

import re
import sys

from model import Model, say
from programs import attempt, python


def test_the_plain_recipe_prints_the_answer(model: Model) -> None:
    model.scripts = {"France": [say("Paris")]}
    assert python("run_agent.py") == "Paris\n"


def test_the_plain_recipe_raises_on_a_providers_fault(model: Model) -> None:
    done = attempt(sys.executable, "run_agent.py")
    assert done.returncode == 1 and "RuntimeError: RUN_FAILED" in done.stderr


def test_braintrust_scores_the_answers(model: Model) -> None:
    model.scripts = {"France": [say("Paris")], "Japan": [say("Kyoto")]}
    assert re.search(r"50\.00%.*contains", python("braintrust_eval.py"))
