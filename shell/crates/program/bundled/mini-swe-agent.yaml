# mini-swe-agent, from PyPI. It speaks each vendor's API through LiteLLM.
installed:
  program: mini-swe-agent
command:
  - mini-swe-agent
  - --yolo
  - --exit-immediately
  # At its own limit it would ask whether to go on. --max-tokens holds in its place.
  - --cost-limit=0
  - --model={{vendor}}/{{model}}
  - --task={{instruction}}
env:
  MSWEA_CONFIGURED: 1
  MSWEA_GLOBAL_CONFIG_DIR: "{{state}}"
  # It would stop at a model whose price it does not know.
  MSWEA_COST_TRACKING: ignore_errors
  # LiteLLM would download these.
  LITELLM_LOCAL_MODEL_COST_MAP: "True"
  LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS: "True"
