"""How many logins have succeeded and failed since the router began to serve."""

from collections import Counter


class LoginCounts:
    """Each count is by protocol: a stack's family, or `http`."""

    def __init__(self) -> None:
        self.succeeded: Counter[str] = Counter()
        self.failed: Counter[str] = Counter()

    def add(self, protocol: str, succeeded: bool) -> None:
        (self.succeeded if succeeded else self.failed)[protocol] += 1
