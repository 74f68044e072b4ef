"""Each module here exports one subcommand as `command`, and is imported only when needed."""
