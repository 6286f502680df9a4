plugins:
  active:
    - nexus.agent.react
    - nexus.tool.shell
    - nexus.gate.approval_policy
  nexus.gate.approval_policy:
    rules:
      - match: {tool: shell, args.command: "rm *"}
        default_choice: reject
  nexus.io.test:
    mock_responses:
      - tool_calls:
          - name: shell
            arguments: '{"command": "touch draft"}'
          - name: shell
            arguments: '{"command": "rm draft"}'
      - content: I made the draft, and was not allowed to remove it.
