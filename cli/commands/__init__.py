"""One module for each subcommand. It exports `command`, and is imported only when needed."""
