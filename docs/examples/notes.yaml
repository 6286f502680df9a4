# yaml-language-server: $schema=../config.schema.json
# The model is scripted, so this needs no key. The tools are real.
plugins:
  active:
    - nexus.agent.react
    - nexus.tool.file
  nexus.agent.react:
    system_prompt: You keep the user's notes in files.
  nexus.io.test:
    mock_responses:
      - tool_calls:
          - name: write_file
            arguments: '{"path": "teas.txt", "content": "oolong\nsencha\n"}'
      - tool_calls:
          - name: read_file
            arguments: '{"path": "teas.txt"}'
      - content: The list has oolong and sencha.
