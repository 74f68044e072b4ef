"""Logins with the access tokens of an OAuth 2 or OpenID Connect provider."""
