# Each row of the dataset is one case. {{name}} stands for the row's cell in that column.
agent: agent.yaml
dataset: questions.csv
id: "{{id}}"
input: "{{question}}"
deterministic:
  - {kind: final_answer, contains: "{{expected}}", ignore_case: true}
