"""These operations work on whole threads. Each expects runs beside it, and can be repeated if cut short."""
