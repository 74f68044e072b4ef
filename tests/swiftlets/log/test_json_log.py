import json

from testbed.processes import RouterProcess
from testbed.web import Http, http_url


def test_each_record_is_one_line_of_json(tmp_path):
    with RouterProcess(tmp_path, "--log-format", "json", "--name", "a") as router:
        Http(http_url(router), 'two\nlines"', "wrong")("GET", "/api/overview")
        assert router.stop() == 0
    records = [json.loads(line) for line in router.log().splitlines()]
    assert {record["router"] for record in records} == {"a"}
    assert any(r["level"] == "warning" and "login refused" in r["message"] for r in records)
