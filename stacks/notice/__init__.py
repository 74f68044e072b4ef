"""The versions of a subscription notice, each with its converter."""
