"""A queue's consumers and browsers."""
