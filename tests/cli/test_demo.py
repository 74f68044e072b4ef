from testbed.processes import parleymq


def test_the_demo_shows_negotiations_and_conversions():
    done = parleymq("demo")
    assert (done.returncode, done.stderr) == (0, b"")
    lines = [" ".join(line.split()) for line in done.stdout.decode().splitlines()]
    for start in (
        "client -> mid smqp 610",
        "mid -> new smqpr 600, route 600, notice 400",
        "mid -> old route 400 {'path': ['mid', 'new']",
        "new -> mid smqpr 600 [True,",
        "mid -> old smqpr 400 {'durable': True,",
        "old -> client smqp 400 received b'hello'",
    ):
        assert any(line.startswith(start) for line in lines), lines
