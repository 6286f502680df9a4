core:
  models:
    default: main
    main: {provider: nexus.llm.openai, model: gpt-5-mini}
plugins:
  active:
    - nexus.agent.react
    - nexus.llm.openai
  nexus.agent.react:
    system_prompt: |
      You answer the customers of a tea shop, briefly.
      We open at 9 am, deliver in 2 days, and take returns for 30 days.
  # A scripted reply stands in for the model. Delete these lines, and set OPENAI_API_KEY, to ask the real one.
  nexus.io.test:
    mock_responses:
      - content: We open at 9 am, deliver in 2 days, and take returns for 30 days.
