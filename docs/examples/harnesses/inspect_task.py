"""`inspect eval inspect_task.py --model none`, which leaves the choice of model to `agent.yaml`."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import system_message, use_tools
from inspect_ai.tool import Tool, ToolError, tool

from inspect_solver import nexus


@tool
def atlas() -> Tool:
    async def execute(country: str) -> str:
        """Looks up a country's capital.

        Args:
            country: The country's English name.
        """
        if country != "France":
            raise ToolError(f"{country} is not in the atlas.")
        return "Paris"

    return execute


@task
def capitals() -> Task:
    return Task(
        dataset=[
            Sample(id="france", input="What is the capital of France?", target="Paris"),
            Sample(id="japan", input="What is the capital of Japan?", target="Tokyo"),
        ],
        solver=[system_message("Answer in one word."), use_tools(atlas()), nexus("agent.yaml")],
        scorer=includes(),
        time_limit=120,
    )
