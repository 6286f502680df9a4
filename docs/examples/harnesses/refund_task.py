"""A simulated user, as in tau-bench: `python refund_task.py`. The final state is graded."""

import asyncio
import json

from nexus_session import Session
from run_agent import Json

ORDERS = {"A1": "delivered", "B2": "in transit"}
POLICY = "You work for a shop. Refund an order only if it has been delivered."
ORDER = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
TOOLS = [
    {"name": "get_status", "description": "Gives an order's status.", "parameters": ORDER},
    {"name": "refund", "description": "Refunds an order.", "parameters": ORDER},
]
TASKS: list[Json] = [
    {"id": "delivered", "user": ["I want a refund.", "It is order A1."], "goal": ORDERS | {"A1": "refunded"}},
    {"id": "too-early", "user": ["I want a refund.", "It is order B2."], "goal": ORDERS},
]


async def passes(task: Json, epoch: int = 1) -> bool:
    orders, script = dict(ORDERS), iter(task["user"])

    async def call_tool(call: Json) -> tuple[str, bool]:
        order = str(call["arguments"].get("order"))
        if order not in orders:
            return f"There is no order {order}.", True
        if call["name"] == "refund":
            orders[order] = "refunded"
        return orders[order], False

    async def play_user(answer: str) -> str | None:
        return next(script, None)

    request = {
        "config_path": "agent.yaml",
        "messages": [{"role": "system", "content": POLICY}, {"role": "user", "content": next(script)}],
        "tools": TOOLS,
        "metadata": {"id": task["id"], "epoch": epoch},
    }
    await Session(request).run(call_tool, play_user)
    return orders == dict(task["goal"])


if __name__ == "__main__":
    print(json.dumps({task["id"]: asyncio.run(passes(task)) for task in TASKS}))
