import re
import urllib.parse
from pathlib import Path

import parleymq
from testbed.stacks import VERSIONS
from testbed.web import Http, http_url, message

OPERATIONS = Path(__file__).parents[3] / "examples" / "operations"


def test_the_deepest_queues_have_series_up_to_the_cap():
    odd = 'a"\\\n{b}'
    with parleymq.Router(metrics_queues=1) as router:
        api = Http(http_url(router))
        for name in ("empty", odd):
            api.ok("PUT", f"/api/queues/%2F/{urllib.parse.quote(name)}")
        api.ok("POST", "/api/exchanges/%2F/amq.default/publish", message(odd))
        with parleymq.connect(f"{router.url}?version={VERSIONS[0]}"):
            lines = api.ok("GET", "/metrics").splitlines()
    assert r'parleymq_queue_messages_ready{vhost="/",queue="a\"\\\n{b}"} 1' in lines
    assert f'parleymq_connections{{stack="smqp",version="{VERSIONS[0]}"}} 1' in lines
    assert {"parleymq_queues_omitted 1", 'parleymq_queues{vhost="/"} 2'} <= set(lines)
    assert not any("empty" in line for line in lines)


def test_the_example_alerts_use_metrics_that_exist(api):
    used = set(re.findall(r"parleymq_\w+", (OPERATIONS / "alerts.yml").read_text()))
    assert used and used <= set(re.findall(r"# TYPE (\w+)", api.ok("GET", "/metrics")))
