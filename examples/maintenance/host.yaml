reserve: {cores_per_node: 1, memory: 8%}
