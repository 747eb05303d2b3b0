"""Which host each VM goes to, and how many more fit. Pure, like the planner that it calls."""
