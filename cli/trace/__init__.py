"""`parleymq trace`: packets, then TCP streams, then frames, then text, JSON or a page."""
