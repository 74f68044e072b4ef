"""Every protocol and tool publishes, consumes and declares here, within its user's rights."""
