"""What is stored, as pure functions. docs/format.md describes it."""
