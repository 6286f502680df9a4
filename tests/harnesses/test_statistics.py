"""The intervals of `eval run` and `eval compare`, against SciPy's."""

import json
import random
from pathlib import Path

import pytest
from scipy import stats

from model import Json
from programs import attempt, run, write_config


def graded(name: str, passes: list[bool]) -> Json:
    """The report of a run in which these rows pass."""
    write_config({"nexus.io.test": {"mock_responses": [{"content": "yes"}]}})
    checks = [{"kind": "final_answer", "equals": "{{wanted}}"}]
    Path("suite.yaml").write_text(json.dumps({"agent": "agent.yaml", "dataset": "rows.csv", "input": "?", "deterministic": checks}))
    Path("rows.csv").write_text("wanted\n" + "".join("yes\n" if passed else "no\n" for passed in passes))
    attempt("nexus", "eval", "run", "--cases-dir", ".", "--live", "--report-dir", name)
    [path] = Path(name).glob("*/report.json")
    report: Json = json.loads(path.read_text())
    return report


@pytest.mark.parametrize("rows", [2, 3, 10, 31, 200])
def test_the_intervals_are_wilsons_and_the_paired_t(rows: int) -> None:
    chance = random.Random(rows)
    a = [True, False] + [chance.random() < 0.5 for _ in range(rows - 2)]
    b = [True, True] + [chance.random() < 0.7 for _ in range(rows - 2)]
    for name, passes in [("a", a), ("b", b)]:
        wilson = stats.binomtest(sum(passes), rows).proportion_ci(method="wilson")
        assert graded(name, passes)["scores"]["interval"] == pytest.approx([wilson.low, wilson.high], abs=1e-9)

    found = json.loads(run("nexus", "eval", "compare", "a", "b", "--json"))
    paired = stats.ttest_rel([float(it) for it in b], [float(it) for it in a])
    bounds = paired.confidence_interval()
    assert found["difference"] == pytest.approx((sum(b) - sum(a)) / rows)
    assert found["interval"] == pytest.approx([bounds.low, bounds.high], abs=1e-9)
    assert (found["verdict"] != "unclear") == (paired.pvalue < 0.05)
