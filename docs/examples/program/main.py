"""A small agent with one tool. The gateway's address and token are in the usual variables."""

import json
import os
import subprocess
import sys
from urllib.request import Request, urlopen

instruction, model = sys.argv[1:]
parameters = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
tools = [{"type": "function", "function": {"name": "bash", "parameters": parameters}}]
headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "content-type": "application/json"}
messages = [{"role": "user", "content": instruction}]

while True:
    body = json.dumps({"model": model, "messages": messages, "tools": tools}).encode()
    reply = json.load(urlopen(Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers)))
    message = reply["choices"][0]["message"]
    messages.append(message)
    if not message.get("tool_calls"):
        break
    for call in message["tool_calls"]:
        command = json.loads(call["function"]["arguments"])["command"]
        ran = subprocess.run(["bash", "-c", command], capture_output=True, text=True, errors="replace")
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": ran.stdout + ran.stderr})
