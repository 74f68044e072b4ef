"""The one door for every protocol and tool: rights, publishing and consuming."""
