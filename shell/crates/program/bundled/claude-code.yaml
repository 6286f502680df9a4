# Anthropic's Claude Code, from npm or as its own binary.
installed:
  program: claude
  package: "@anthropic-ai/claude-code"
api: [messages]
command:
  - claude
  - --print
  - --verbose
  - --output-format=stream-json
  - --permission-mode=bypassPermissions
  - --no-session-persistence
  - --disallowed-tools=WebSearch
  - --model={{model}}
  - --
  - "{{instruction}}"
env:
  CLAUDE_CONFIG_DIR: "{{state}}"
  CLAUDE_CODE_TMPDIR: "{{state}}"
  # Without this, it refuses to skip its questions as root.
  IS_SANDBOX: 1
  # This covers telemetry, error reports and updates.
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: 1
  # Its subagents and chores would ask for other models.
  ANTHROPIC_DEFAULT_HAIKU_MODEL: "{{model}}"
  ANTHROPIC_DEFAULT_OPUS_MODEL: "{{model}}"
  ANTHROPIC_DEFAULT_SONNET_MODEL: "{{model}}"
  CLAUDE_CODE_SUBAGENT_MODEL: "{{model}}"
