plugins:
  active:
    - nexus.agent.react
    - nexus.gate.json_schema
  nexus.gate.json_schema:
    schema: {type: object, required: [jars]}
  nexus.io.test:
    mock_responses:
      - content: There are three.
      - content: '{"jars": 3}'
