"""Moving domains to another host: where each goes, what must hold first, and the move itself."""
