"""A `DeltaChannel` stores only its writes, so its value is rebuilt from a checkpoint's ancestors."""
