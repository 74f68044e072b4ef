"""JMS message selectors: parsed once, then evaluated against messages of any format."""
