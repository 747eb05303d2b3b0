"""What apply would make of each VM, and all that it checks before its first change."""
