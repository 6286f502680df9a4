deterministic:
  - kind: final_answer
    json_schema:
      required: [jars]
      properties:
        jars: {const: 3}
  - kind: event_count_bounds
    bounds:
      llm.response: {min: 2, max: 2}
