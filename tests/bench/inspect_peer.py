"""Inspect AI's own tool loop on a mocked model: three reads of a file, then an answer.

Usage: inspect_peer.py SAMPLES FOLDER
"""

import sys
import tempfile
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessage, ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import Tool, tool

STEPS = 3
samples, folder = int(sys.argv[1]), Path(sys.argv[2])


@tool
def read_file() -> Tool:
    async def execute(path: str) -> str:
        """Read a file.

        Args:
            path: The file's name.
        """
        return (folder / path).read_text()

    return execute


def reply(messages: list[ChatMessage], *_: object) -> ModelOutput:
    if sum(message.role == "tool" for message in messages) < STEPS:
        output = ModelOutput.for_tool_call("mockllm/model", "read_file", {"path": "note.txt"})
    else:
        output = ModelOutput.from_content("mockllm/model", "Done.")
    # Without usage, Inspect downloads a tokenizer to count with.
    output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
    return output


task = Task(dataset=[Sample(input="Check the pantry.") for _ in range(samples)], solver=[use_tools(read_file()), generate()])
with tempfile.TemporaryDirectory() as logs:
    [log] = eval(task, model=get_model("mockllm/model", custom_outputs=reply), log_dir=logs, display="none")
    assert log.status == "success" and log.results and log.results.completed_samples == samples, log.error
