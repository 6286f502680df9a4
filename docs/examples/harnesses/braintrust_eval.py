"""An eval for Braintrust: `python braintrust_eval.py`. Drop `no_send_logs` to send the results."""

from braintrust import Eval, EvalCase, EvalHooks

from run_agent import run_agent


def task(question: str, hooks: EvalHooks[str]) -> str:
    response = run_agent(question)
    assert isinstance(hooks.metadata, dict)
    hooks.metadata.update(tool_calls=response["tool_calls"], tokens=response["tokens"])
    return str(response["final_assistant_message"])


def contains(input: str, output: str, expected: str) -> float:
    return float(expected in output)


Eval(
    "capitals",
    data=[
        EvalCase(input="What is the capital of France?", expected="Paris"),
        EvalCase(input="What is the capital of Japan?", expected="Tokyo"),
    ],
    task=task,
    scores=[contains],
    no_send_logs=True,
)
