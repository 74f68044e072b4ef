"""The management protocol, between an administration tool and one router."""
