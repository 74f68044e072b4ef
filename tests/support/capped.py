"""A router in a process with capped memory and CPU time, and a bystander who must not notice."""

import contextlib
import re
import resource

from testbed import amqp091
from testbed.processes import RouterProcess

MEMORY_BYTES = 768 * 2**20
CPU_SECONDS = 120


@contextlib.contextmanager
def capped(folder, settings):
    (folder / "router.toml").write_text('[[routing.static_routes]]\nrouter = "far"\n')
    options = [word for key, value in settings.items() for word in (f"--{key}", value)]
    with RouterProcess(folder, "--config", folder / "router.toml", *options) as router:
        resource.prlimit(router.process.pid, resource.RLIMIT_DATA, (MEMORY_BYTES,) * 2)
        resource.prlimit(router.process.pid, resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
        yield router


@contextlib.contextmanager
def watched(router):
    logged = len(router.log())
    with amqp091.connect(router.port) as bystander:
        queue = bystander.queue("", durable=False, exclusive=True)
        yield router
        bystander.publish(b"unharmed", queue)
        assert bystander.take(queue).body == b"unharmed"
    assert not re.search("Traceback|MemoryError", router.log()[logged:])
