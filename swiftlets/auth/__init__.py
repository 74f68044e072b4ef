"""Authentication and permissions.

A stack asks the `Authenticator` for a login. The login runs a `Mechanism`, and ends with a
`Principal`, which is all that the rest of the router knows of who has logged in.
"""
