"""The kit fails, and says what to change, for each of several deliberately broken stacks."""

import shutil
from xml.etree import ElementTree

import pytest

from parleymq.cli.scaffold.source import converter_source, table_source
from testbed.stacks import CLIENT_STACKS, REGISTRY
from tests.support.plugins import ROOT, client_stack, edited
from tests.support.pytest_runs import pytest_in

NEWEST = REGISTRY.module(CLIENT_STACKS[-1])
ROUTE = converter_source(
    REGISTRY.converter("route", REGISTRY.stacks("route")[-1].version), 9000, ""
)
LOG = table_source(REGISTRY.stacks("smqpha.log")[-1], 9000, "")
OK = 'down(9, "ok", id=UINT, name=TEXT),'
OPERATION = 'down(9, "ok", id=UINT, name=TEXT, value=BYTES), up(60, "invert", id=UINT, n=INT),'
BROKEN = {
    "missing_frame": (
        client_stack('down(33, "confirm", sequence=UINT),', ""),
        "test_a_router_accepts_it",
        "add confirm.sequence to the table",
    ),
    "wrong_type": (
        client_stack('"confirm", sequence=UINT', '"confirm", sequence=TEXT'),
        "test_table_fits_the_kit",
        "make confirm.sequence of type uint",
    ),
    "wrong_way": (
        client_stack('up(46, "ack"', 'down(46, "ack"'),
        "test_table_fits_the_kit",
        "make ack go caller to answerer",
    ),
    "idle_frame": (
        client_stack(OK, OPERATION),
        "test_client_frames_have_behaviour",
        "nothing handles the frame 'invert'",
    ),
    "careless_operation": (
        client_stack(OK, OPERATION, "] = {}", '] = {"invert": lambda client, n: 1 / n}'),
        "test_operation[smqp 9000-invert]",
        "the operation 'invert' failed in line",
    ),
    "unsendable_result": (
        client_stack(
            OK,
            OPERATION.replace("n=INT", "queue=TEXT"),
            "] = {}",
            '] = {"invert": lambda client, queue: client.inspect_queue(queue)}',
        ),
        "test_operation[smqp 9000-invert]",
        "cannot carry a value of type QueueStatus",
    ),
    "no_expiry": (
        client_stack('"ttl_ms": UINT,', "", "smqp.RELATIVE_EXPIRY,", ""),
        f"test_exchange[smqp 9000-{CLIENT_STACKS[0].version}]",
        "give the table message.ttl_ms",
    ),
    "borrowing": (
        client_stack("PARLEYMQ_API", f"import {NEWEST}\nPARLEYMQ_API"),
        "test_isolation",
        "copy what it needs instead",
    ),
    "changed_after_release": (
        client_stack(version=9001),
        "test_recording",
        "a released stack never changes",
    ),
    "deaf_log": (
        edited(LOG, 'up(5, "synced"', 'down(5, "synced"'),
        "test_feature[smqpha.log 9000-copying]",
        "synced",
    ),
    "lossy": (
        edited(ROUTE, "route.cost, route.estimated", "None, route.estimated"),
        "test_round_trips",
        "cannot carry cost=7: carry it, or declare it droppable",
    ),
    "trusting": (
        edited(ROUTE, "checked_route([*hops, router], ", "Route((*hops, router), ").replace(
            "estimated, release, labels)", "release, tuple(labels.items()), estimated)"
        ),
        "test_damaged_input_is_refused",
        "from_wire",
    ),
}


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    folder, chosen = tmp_path_factory.mktemp("broken"), []
    classes = ["from parleymq.testing.conformance import Conformance"]
    for name, (source, test, _) in BROKEN.items():
        (folder / f"{name}.py").write_text(source)
        classes.append(f"class Test_{name}(Conformance): modules = ({name!r},)")
        chosen.append(f"test_all.py::Test_{name}::{test}")
    (folder / "test_all.py").write_text("\n".join(classes))
    (folder / "recordings").mkdir()
    newest = ROOT / "tests" / "stacks" / "recordings" / f"smqp-{CLIENT_STACKS[-1].version}.txt"
    shutil.copy(newest, folder / "recordings" / "smqp-9001.txt")
    pytest_in(folder, "--junit-xml=report.xml", "--tb=line", *chosen)
    return {
        case.get("classname").removeprefix("test_all.Test_"): failure.get("message")
        for case in ElementTree.parse(folder / "report.xml").iter("testcase")
        for failure in case.iter("failure")
    }


def test_the_kit_says_what_is_wrong(failures):
    for name, (_, _, advice) in BROKEN.items():
        assert advice in failures[name]
