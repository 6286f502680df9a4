inputs:
  - How many jars are there?
