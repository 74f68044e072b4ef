"""Logins with the passwords of an LDAP server, whose groups give the rights."""
