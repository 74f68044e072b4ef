"""Spellings of the plugin API that 0.1.0 released, and that the source itself no longer uses."""

import attrs

from parleymq.plugin import Carriage, Layout, PayloadEncoding, Table, TableStack, both
from parleymq.plugin.router import User
from parleymq.swiftlets.auth.imported_hash import ImportedHash


def table(**encoding):
    return Table(layout=Layout.POSITIONAL, frames=(both(1, "ping"),), **encoding)


def mark(table):
    return TableStack(family="ping", version=1, table=table).mark


def test_carriage_is_the_payload_encoding():
    old = table(carriage=Carriage.OPAQUE)

    assert old.carriage is old.payload_encoding is PayloadEncoding.OPAQUE
    assert mark(old) == mark(table(payload_encoding=PayloadEncoding.OPAQUE)) != mark(table())


def test_a_copied_table_keeps_or_changes_its_encoding_by_either_name():
    old = table(carriage=Carriage.OPAQUE)

    assert attrs.evolve(old, layout=Layout.NAMED).carriage is Carriage.OPAQUE
    assert attrs.evolve(old, carriage=Carriage.INLINE).carriage is Carriage.INLINE
    assert attrs.evolve(old, payload_encoding=Carriage.INLINE).carriage is Carriage.INLINE


def test_a_user_says_whether_it_is_unconverted():
    assert User(name="a", verifier=None, imported=ImportedHash.of("pw", b"salt")).is_unconverted()
    assert not User(name="a", verifier=None).is_unconverted()
