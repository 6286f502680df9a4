# OpenAI's Codex, from npm or as its own binary.
installed:
  program: codex
  package: "@openai/codex"
  starts:
    - "@openai/codex-linux-x64/vendor/x86_64-unknown-linux-musl/bin/codex"
    - "@openai/codex-linux-arm64/vendor/aarch64-unknown-linux-musl/bin/codex"
  also: [codex-code-mode-host, ../codex-package.json, ../codex-path]
api: [responses]
command:
  - codex
  - exec
  - --json
  - --ephemeral
  - --skip-git-repo-check
  # Its own sandbox cannot start inside ours.
  - --dangerously-bypass-approvals-and-sandbox
  - --model={{model}}
  # With a provider of its own, it tries no WebSocket first.
  - --config=model_provider=nexus
  - '--config=model_providers.nexus={name="nexus", base_url="{{base_url}}", env_key="OPENAI_API_KEY", wire_api="responses"}'
  - --config=web_search=disabled
  - --config=analytics.enabled=false
  - --config=feedback.enabled=false
  - --config=check_for_update_on_startup=false
  - --config=features.apps=false
  - --config=features.plugins=false
  - --
  - "{{instruction}}"
env:
  CODEX_HOME: "{{state}}"
