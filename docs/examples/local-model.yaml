# yaml-language-server: $schema=../config.schema.json
# For llama.cpp, vLLM or Ollama. Run it with --allow-net 127.0.0.1:8080.
core:
  models:
    default: local
    local:
      provider: nexus.llm.openai
      model: local
      max_tokens: 48
plugins:
  active:
    - nexus.agent.react
    - nexus.llm.openai
  nexus.llm.openai:
    base_url: http://127.0.0.1:8080/v1
