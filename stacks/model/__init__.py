"""The neutral model that every stack and every Swiftlet shares."""
