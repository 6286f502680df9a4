#!/bin/bash
reward=0
# A link could lead to the expected file, which the agent cannot read but these tests can.
if [[ ! -L /app/sorted.txt && "$(cat /app/sorted.txt)" == "$(cat /tests/expected.txt)" ]]; then
    reward=1
fi
echo "reward: $reward"
echo $reward > /logs/verifier/reward.txt
