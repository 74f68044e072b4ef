"""Runs OpenLDAP's server on loopback, with a few people and groups."""

import contextlib
import socket
import subprocess
import types

import trustme

from testbed.dependencies import output_of
from testbed.ports import free_ports
from testbed.programs import require
from testbed.waiting import eventually

PEOPLE, GROUPS = "ou=people,dc=example", "ou=groups,dc=example"
READER = "cn=reader,dc=example"
_CONFIG = """
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/inetorgperson.schema
modulepath /usr/lib/ldap
moduleload back_mdb
moduleload memberof
allow bind_anon_dn
TLSCertificateFile {folder}/server.pem
TLSCertificateKeyFile {folder}/server.pem
database mdb
suffix dc=example
directory {folder}
overlay memberof
access to attrs=userPassword by anonymous auth by * none
access to * by users read by anonymous auth
"""


def group(name):
    return f"cn={name},{GROUPS}"


def _person(name):
    return f"uid={name.replace(',', chr(92) + ',')},{PEOPLE}"


def _entries(members):
    yield "dn: dc=example\nobjectClass: domain\ndc: example"
    for unit in ("people", "groups"):
        yield f"dn: ou={unit},dc=example\nobjectClass: organizationalUnit\nou: {unit}"
    yield f"dn: {READER}\nobjectClass: person\ncn: reader\nsn: reader\nuserPassword: reading"
    for name, groups in members.items():
        fields = f"objectClass: inetOrgPerson\nuid: {name}\ncn: x\nsn: x\nuserPassword: pw"
        yield f"dn: {_person(name)}\n{fields}" + "".join(f"\nmemberOf: {group(g)}" for g in groups)
    for each in {each for groups in members.values() for each in groups}:
        lines = [f"member: {_person(name)}" for name, groups in members.items() if each in groups]
        yield f"dn: {group(each)}\nobjectClass: groupOfNames\ncn: {each}\n" + "\n".join(lines)


@contextlib.contextmanager
def slapd(folder, members):
    """`members` has each person's groups. Every person's password is `pw`."""
    program, authority = require("slapd"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    (folder / "reader").write_text("reading\n")
    (folder / "reader").chmod(0o600)
    config, data = folder / "slapd.conf", folder / "data.ldif"
    config.write_text(_CONFIG.format(folder=folder))
    data.write_text("\n\n".join(_entries(members)) + "\n")
    output_of([program, "-T", "add", "-q", "-f", config, "-l", data])
    port, tls_port = free_ports(2)
    url, tls_url = f"ldap://127.0.0.1:{port}", f"ldaps://127.0.0.1:{tls_port}"
    settings = {"urls": [url], "user_base": PEOPLE, "group_base": GROUPS, "bind_dn": READER}
    settings["bind_password_file"] = str(folder / "reader")

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", tls_port)) == 0

    with subprocess.Popen([program, "-d", "0", "-f", config, "-h", f"{url} {tls_url}"]) as process:
        try:
            eventually(is_listening, 60)
            yield types.SimpleNamespace(
                url=url, tls_url=tls_url, ca_file=str(folder / "ca.pem"), settings=settings
            )
        finally:
            process.kill()
