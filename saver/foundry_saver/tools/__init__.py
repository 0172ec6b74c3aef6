"""What operators use: the commands, the inspector's pages of threads, `transfer` and backups."""
