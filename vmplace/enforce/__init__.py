"""Keeping a running host as its domains and its policy say: fences, interrupts and pools."""
