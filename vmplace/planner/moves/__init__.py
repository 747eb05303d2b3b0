"""The fewest moves of existing VMs that reach a goal. Pure, like the planner that it calls."""
