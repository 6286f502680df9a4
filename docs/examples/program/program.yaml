installed: {program: python3}
command: [python3, /agent/main.py, "{{instruction}}", "{{model}}"]
mounts: {/agent: .}
api: [chat_completions]
