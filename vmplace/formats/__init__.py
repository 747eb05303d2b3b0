"""The JSON that vmplace stores, kept apart from the types that work with it."""
