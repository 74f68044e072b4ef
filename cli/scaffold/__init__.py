"""Writes the package of a new stack."""
