"""Making a host match a plan: the checks that come first, the changes, and undoing them."""
