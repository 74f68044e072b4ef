"""`parleymq trace` turns packets into TCP streams, then frames, then text, JSON or a page."""
