"""The `parleymq` command."""
