"""The tunnel that copies the store's log to a standby."""
