"""The tunnel for what is not in the log."""
