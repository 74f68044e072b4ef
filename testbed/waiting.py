import time


def eventually(condition, timeout=30):
    """Wait until the function returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not true within {timeout} s"
        time.sleep(0.01)
    return result
