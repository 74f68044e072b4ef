"""What every Swiftlet stands on: settings, the clocks, the turn and the scheduler."""
