"""Cases for the shared PDF suite."""

CASES = {}
