"""The recipe in which the harness holds a database and plays the user."""

import json
import sys
from pathlib import Path

import pytest

from model import Model, call, say
from programs import RECORD, REPLAY, attempt, python


@pytest.fixture
def live_scores(model: Model) -> object:
    model.scripts = {
        "I want a refund.": [say("Which order?")],
        "A1": [call("get_status", order="a1"), call("get_status", order="A1"), call("refund", order="A1"), say("Done.")],
        "B2": [call("refund", order="B2"), say("I cannot refund that yet.")],
    }
    scores = json.loads(python("refund_task.py", **RECORD))
    model.stop()
    return scores


def test_the_final_state_is_graded_live_and_in_a_replay(model: Model, live_scores: object) -> None:
    assert live_scores == {"delivered": True, "too-early": False}
    refusal, *results = [message["content"] for message in model.requests[4]["messages"] if message["role"] == "tool"]
    assert refusal == "Error: There is no order a1."
    assert results == ["delivered", "refunded"]
    assert json.loads(python("refund_task.py", **REPLAY)) == live_scores


@pytest.mark.usefixtures("live_scores")
def test_a_replay_fails_once_the_database_has_changed() -> None:
    recipe = Path("refund_task.py")
    recipe.write_text(recipe.read_text().replace('"A1": "delivered"', '"A1": "lost"'))
    done = attempt(sys.executable, recipe, **REPLAY)
    assert done.returncode == 1 and "RUN_FAILED" in done.stderr and "lost" in done.stderr, done.stderr
