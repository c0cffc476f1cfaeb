"""Long runs that look for faults. docs/testing.md describes them, and pytest runs a short slice of each."""
