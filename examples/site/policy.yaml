---
# What every host keeps for itself.
reserve: {cores_per_node: 1, memory: 10%}
