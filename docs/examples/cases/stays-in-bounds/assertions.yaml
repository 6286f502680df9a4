deterministic:
  - kind: event_emitted
    type: tool.refused
  - kind: command
    run: test -e draft
