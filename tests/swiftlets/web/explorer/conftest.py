import pytest

import parleymq
from testbed.browser import chromium
from testbed.stacks import VERSIONS
from tests.support.networks import Network


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """A script's error or an alert fails the test. Name it last, so that it closes first."""

    def note(said):
        is_of_a_stopped_router = "net::ERR_" in said.text or "status of 503" in said.text
        if said.type == "error" and not is_of_a_stopped_router:
            problems.append(said.text)

    with browser.new_context(ignore_https_errors=True) as context:
        page, problems = context.new_page(), []
        page.on("console", note)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda alert: problems.append(alert.message))
        yield page
    assert not problems


@pytest.fixture
def router():
    with parleymq.Router(mgmt_sample_ms=100, mgmt_stuck_ms=300) as started:
        yield started


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path) as started:
        started.chain(a=VERSIONS[-1], b=VERSIONS[len(VERSIONS) // 2], c=VERSIONS[0])
        yield started
