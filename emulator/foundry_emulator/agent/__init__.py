"""What the platform puts around a hosted agent: its variables, a gateway, and a process that is watched."""
