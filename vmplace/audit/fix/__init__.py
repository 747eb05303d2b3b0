"""`audit --fix`: from an audit's findings to the smallest changes that clear them."""
