from keyvalue import Entry

from parleymq.testing.conformance import Conformance


class TestKeyValue(Conformance):
    modules = ("keyvalue.v1", "keyvalue.v2")
    values = (Entry(b""), Entry(b"hello", content_type="text/plain"))
