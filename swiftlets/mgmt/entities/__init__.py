"""What each built-in Swiftlet shows in the tree: a module, or a folder with `entities.py`."""
