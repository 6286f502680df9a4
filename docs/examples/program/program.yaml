installed: {program: python3}
command: [python3, /agent/main.py, "{{instruction}}", "{{model}}"]
mounts: {/agent/main.py: main.py}
api: [chat_completions]
