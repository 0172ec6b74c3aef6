"""The `foundry-emulator` command, with its probe and its import of the Azure SDK's files."""
