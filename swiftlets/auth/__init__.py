"""Users, their logins and their permissions."""
