"""These helpers manage a router as an administrator does, with `parleymq admin`."""

import json

from testbed.processes import parleymq
from testbed.stacks import REGISTRY

MANAGEMENT_STACKS = REGISTRY.stacks("mgmt")
MANAGEMENT_VERSIONS = [stack.version for stack in MANAGEMENT_STACKS]


def url_of(router, user, password, scheme="smqp", vhost=""):
    return f"{scheme}://{user}:{password}@127.0.0.1:{router.port}/{vhost}"


def names(rows):
    return [row["name"] for row in rows]


def admin_command(router, *arguments, **options):
    return parleymq("admin", "--url", getattr(router, "url", router), *arguments, **options)


def admin_json(router, commands, *arguments):
    """Run admin commands, which must succeed, and return the JSON result of each."""
    done = admin_command(router, "--json", "-c", commands, *arguments)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]
