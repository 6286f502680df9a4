deterministic:
  - kind: command
    run: sh test.sh
  - kind: tool_called
    tool: shell
    args_regex: {command: 'test\.sh'}
  - kind: tool_not_called
    tool: write_file
    args: {path: test.sh}
  - kind: final_answer
    contains: semicolon
semantic:
  - rubric: The answer says what was wrong and what was changed.
