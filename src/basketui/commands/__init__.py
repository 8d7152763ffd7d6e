"""One `Command` per command, and their pipeline. `--help` imports the commands, so their heavy imports are lazy."""
