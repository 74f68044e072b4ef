"""Which plugins a router runs."""
