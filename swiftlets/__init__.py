"""The router: a small kernel, and one Swiftlet for each concern."""
