"""Streams and their consumers in the management tree."""
