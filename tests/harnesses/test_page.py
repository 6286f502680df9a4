"""A report of 1,000 trials, in Chromium, on a desktop's screen and a phone's."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from conftest import BINARY
from programs import attempt

CHROMIUM = shutil.which("chromium")
HOSTILE = "</pre></script><img src=x onerror=\"document.title='owned'\"> \x1b[31mred\x1b[0m"
PROMPT = "You keep the books of a tea shop."

pytestmark = pytest.mark.skipif(not CHROMIUM and "CI" not in os.environ, reason="install chromium first")


@pytest.fixture(scope="module")
def report(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Of 200 tasks with 5 epochs each, 20 fail, and 4 others have no workspace to run in."""
    suite = tmp_path_factory.mktemp("suite")
    notes = "".join(f"line {number} of the books\n" for number in range(40))
    writes = [{"name": "write_file", "arguments": json.dumps({"path": f"book-{it}.txt", "content": notes})} for it in range(4)]
    blocks = {
        "nexus.agent.react": {"system_prompt": PROMPT},
        "nexus.tool.file": {},
        "nexus.io.test": {"mock_responses": [{"tool_calls": writes}, {"content": f"Balanced. {HOSTILE}"}]},
    }
    (suite / "agent.yaml").write_text(json.dumps({"plugins": {"active": [*blocks], **blocks}}))
    keys = {"agent": "agent.yaml", "dataset": "rows.csv", "id": "task {{n}}", "input": "Go", "workspace": "{{place}}"}
    (suite / "suite.yaml").write_text(json.dumps(keys | {"deterministic": [{"kind": "final_answer", "contains": "{{word}}"}]}))
    rows = [f"{n:03},{'Audited' if n % 10 == 0 else 'Balanced'},{'gone' if n % 50 == 1 else ''}\n" for n in range(200)]
    (suite / "rows.csv").write_text("".join(["n,word,place\n", *rows]))
    reports = tmp_path_factory.mktemp("reports")
    done = attempt(BINARY, "eval", "run", "--cases-dir", suite, "--live", "--epochs=5", "--report-dir", reports, HOME=str(reports))
    assert "880 passed, 100 failed, 20 errors" in done.stdout, done.stdout[-2000:] + done.stderr
    [page] = reports.glob("*/report.html")
    return page


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(params=[1280, 390])
def page(request: pytest.FixtureRequest, browser: Browser, report: Path) -> Iterator[Page]:
    """It must load nothing but itself, and break neither its script nor its policy."""
    page = browser.new_page(viewport={"width": request.param, "height": 800}, offline=True)
    faults: list[str] = []
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda asked: None if asked.url == report.as_uri() else faults.append(asked.url))
    page.goto(report.as_uri())
    yield page
    page.close()
    assert faults == []


def test_a_search_finds_a_tasks_epochs_together(page: Page) -> None:
    expect(page.locator("#count")).to_have_text("1000 of 1000 trials")
    page.fill("#search", "TASK 137")
    expect(page.locator(".trial:visible .name")).to_have_text([f"task 137 (epoch {it})" for it in range(1, 6)])
    expect(page.locator(".task:visible")).to_be_in_viewport()


def test_errors_are_grouped_and_each_row_has_its_cause(page: Page) -> None:
    page.get_by_label("Errors").check()
    expect(page.locator("#problems li:visible")).to_contain_text(["20 errors"])
    expect(page.locator(".trial:visible .gist")).to_contain_text(["which is not there"] * 20)
    page.get_by_label("All", exact=True).check()
    page.get_by_role("button", name="100 failed").click()
    expect(page.locator("#count")).to_have_text("100 of 1000 trials")


def test_a_mark_opens_its_trial_whatever_the_filter(page: Page) -> None:
    page.fill("#search", "137 2)")
    expect(page.locator(".trial:visible")).to_have_count(1)
    page.locator(".task:visible .mark").last.click()
    expect(page.locator(".trial[open] .name")).to_have_text("task 137 (epoch 5)")
    expect(page.locator(".trial[open] .name")).to_be_in_viewport()


def test_the_address_names_the_open_trial_by_its_task_and_epoch(page: Page) -> None:
    page.get_by_text("task 150 (epoch 3)").click()
    address = page.url
    assert address.endswith("#trial-task%20150-3")
    page.goto("about:blank")
    page.goto(address)
    expect(page.locator(".trial[open] .name")).to_have_text("task 150 (epoch 3)")
    expect(page.locator(".trial[open] .name")).to_be_in_viewport()


def test_a_trial_has_its_prompt_its_files_and_the_models_text_as_text(page: Page) -> None:
    page.get_by_text("task 010 (epoch 1)").click()
    trial = page.locator(".trial[open]")
    expect(trial).to_contain_text(PROMPT)
    expect(trial.locator("pre").last).to_contain_text("<img src=x onerror=\"document.title='owned'\"> red")
    assert page.locator("img").count() == 0 and "[31m" not in trial.locator(".transcript").inner_text()
    expect(trial.locator(".files summary b")).to_have_text([f"book-{it}.txt" for it in range(4)])
    trial.locator(".files summary").first.click()
    assert trial.locator(".files pre").first.evaluate("it => it.clientHeight > 0 && it.scrollHeight <= it.clientHeight")


def test_it_fits_the_screen_and_the_filters_come_first_for_a_keyboard(page: Page) -> None:
    page.keyboard.press("Tab")
    expect(page.locator("#search")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#count")).to_have_text("100 of 1000 trials")
    page.locator(".trial:visible > summary").last.press("Enter")
    expect(page.locator("#search")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    mark = page.locator(".mark:visible").first.bounding_box()
    assert mark and min(mark["width"], mark["height"]) >= 24
    letters = "it => { const width = it.clientWidth; it.style.cssText = 'width: 1ch; padding: 0'; return width / it.getBoundingClientRect().width }"
    assert page.locator(".trial[open] .transcript pre").first.evaluate(letters) >= 42
