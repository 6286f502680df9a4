// Filters the trials, and keeps the address on the open one. It reads the page, and writes no markup.
"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const filters = document.getElementById("filters");
const problems = all("#problems li");
const tasks = all(".task").map((task) => ({
  task,
  trials: all(".trial", task).map((trial) => ({
    trial,
    words: [...all("summary .name, summary .gist", trial).map((it) => it.textContent), trial.dataset.tags].join(" ").toLowerCase(),
  })),
}));
let chosenProblem = null;

function filter() {
  const status = filters.querySelector(":checked").value;
  const wanted = document.getElementById("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const chosen = chosenProblem?.dataset;
  let [shown, total] = [0, 0];
  for (const { task, trials } of tasks) {
    for (const { trial, words } of trials) {
      const own = trial.dataset;
      const fits = (!status || own.status === status) && wanted.every((word) => words.includes(word));
      trial.hidden = !fits || Boolean(chosen && (own.status !== chosen.status || own.reason !== chosen.reason));
      shown += !trial.hidden;
    }
    total += trials.length;
    task.hidden = trials.every(({ trial }) => trial.hidden);
  }
  for (const problem of problems) {
    problem.hidden = Boolean(status) && problem.dataset.status !== status;
    problem.firstElementChild.setAttribute("aria-pressed", problem === chosenProblem);
  }
  document.body.classList.toggle("filtered", shown < total);
  document.getElementById("count").textContent = `${shown} of ${total} trials`;
}

// A trial that is asked for is shown, whatever the filter.
function reveal(hash) {
  const trial = document.getElementById(hash.slice(1));
  if (!trial?.matches(".trial")) return;
  trial.hidden = trial.parentElement.hidden = false;
  trial.open = true;
  trial.scrollIntoView();
  trial.firstElementChild.focus({ preventScroll: true });
}

if (filters) {
  filters.hidden = false;
  filters.addEventListener("input", ({ target }) => {
    if (target.name === "status") chosenProblem = null;
    filter();
    // From far down the page, the first that fit are above the screen.
    if (filters.getBoundingClientRect().top <= 0) scrollTo(0, 0);
  });
  filter();
}
document.addEventListener("click", ({ target }) => {
  const problem = target.closest("#problems button")?.parentElement;
  const link = target.closest("a[href^='#']");
  const trial = target.closest(".trial > summary")?.parentElement;
  if (problem) {
    chosenProblem = problem === chosenProblem ? null : problem;
    filter();
  } else if (link) {
    reveal(link.getAttribute("href"));
  } else if (trial && !trial.open) {
    history.replaceState(null, "", `#${trial.id}`);
  }
});
addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);
