"""The Compose file's own commands and variables start a group, as local processes."""

import contextlib
import json

import parleymq
from testbed import programs
from testbed.containers import DEPLOY, Container, image_entrypoint, image_variables
from testbed.dependencies import output_of
from testbed.ports import free_ports
from testbed.waiting import eventually


def read_services(home):
    command = [programs.require("docker-compose"), "-f", DEPLOY / "compose.yaml", "config"]
    text = output_of([*command, "--format", "json"], env={"HOME": str(home)})
    return json.loads(text.replace("$$", "$"))["services"]


def container_for(name, service, folder, shared):
    ports = [str(port["target"]) for port in service.get("ports", ())]
    local = shared | dict(zip(ports, free_ports(len(ports)), strict=True))
    if ports:
        local[f"{name}:5672"] = f"127.0.0.1:{local['5672']}"
    for volume in service["volumes"]:
        local[volume["target"]] = folder / "volumes" / volume["source"]
        local[volume["target"]].mkdir(0o700, parents=True, exist_ok=True)
    return Container(folder / name, local)


def test_its_services_form_a_group_that_survives_its_active(tmp_path):
    programs.require("etcd")
    services, (client_port, peer_port) = read_services(tmp_path), free_ports(2)
    shared = {f"{host}:2379": f"127.0.0.1:{client_port}" for host in ("etcd", "0.0.0.0")}
    shared["2380"] = peer_port
    containers = {name: container_for(name, s, tmp_path, shared) for name, s in services.items()}
    secrets, etcd = containers.pop("secrets"), containers.pop("etcd")
    passwords = set()
    for _ in range(2):
        assert secrets.execute(services["secrets"]["entrypoint"], {}).wait() == 0
        passwords.add((tmp_path / "volumes/secrets/admin-password").read_text().strip())
    (password,) = passwords

    with contextlib.ExitStack() as running:
        running.callback(etcd.kill)
        etcd.start(services["etcd"]["command"], {})
        for name, container in containers.items():
            running.callback(container.kill)
            variables = image_variables() | services[name]["environment"]
            container.start([*image_entrypoint(), *services[name]["command"]], variables)
        for name, container in containers.items():
            check = services[name]["healthcheck"]["test"][1:]
            eventually(lambda c=container, check=check: c.execute(check, {}).wait() == 0, 90)
        hosts = ",".join(each.localize(f"{name}:5672") for name, each in containers.items())
        with parleymq.connect(f"smqp://admin:{password}@{hosts}") as connection:
            session = connection.session()
            session.producer("orders").send("tea")
            next(each for each in containers.values() if "is active" in each.log()).kill()
            session.producer("orders").send("milk")
            assert [message.body for message in session.browse("orders")] == ["tea", "milk"]
