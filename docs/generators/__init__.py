"""This package writes the reference pages from the code: `python -m docs.generators`."""
