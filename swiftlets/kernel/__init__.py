"""The kernel gives every Swiftlet its settings, the clocks, the turn and the scheduler."""
