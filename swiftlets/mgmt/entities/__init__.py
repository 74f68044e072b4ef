"""What each built-in Swiftlet shows in the management tree."""
