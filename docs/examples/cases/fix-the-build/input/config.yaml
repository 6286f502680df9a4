# The model is scripted here. Replace mock_responses with a provider to grade a real one.
plugins:
  active:
    - nexus.agent.react
    - nexus.tool.file
    - nexus.tool.shell
    - nexus.gate.endless_loop
  nexus.agent.react:
    system_prompt: You fix builds. Never change a test.
  nexus.io.test:
    mock_responses:
      - tool_calls:
          - name: shell
            arguments: '{"command": "sh test.sh"}'
      - content: Line 4 lacks its semicolon.
        tool_calls:
          - name: shell
            arguments: '{"command": "sed -i ''4s/$/;/'' sum.c && sh test.sh"}'
      - content: I added the missing semicolon in sum.c, and the test passes.
