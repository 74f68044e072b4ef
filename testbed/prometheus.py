"""This module runs a real Prometheus on loopback, which scrapes several times a second."""

import json
import subprocess
import urllib.parse
from pathlib import Path

from testbed import programs
from testbed.ha_group import http_status
from testbed.ports import free_ports
from testbed.waiting import eventually
from testbed.web import Http


class Prometheus:
    """`job` is one entry of `scrape_configs`, and `rules` is the text of a rule file."""

    def __init__(self, folder, job, rules):
        self.program = programs.require("prometheus")
        self.folder = Path(folder)
        self.folder.mkdir(parents=True)
        (self.port,) = free_ports(1)
        self._api = Http(f"http://127.0.0.1:{self.port}", None)
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "250ms"},
            "rule_files": ["rules.yml"],
            "scrape_configs": [job],
        }
        (self.folder / "rules.yml").write_text(rules)
        (self.folder / "prometheus.yml").write_text(json.dumps(config))

    def __enter__(self):
        options = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address=127.0.0.1:{self.port}",
        ]
        with open(self.folder / "prometheus.log", "a") as log:
            self.process = subprocess.Popen(
                [self.program, *options], cwd=self.folder, stdout=log, stderr=log
            )
        try:
            eventually(lambda: http_status(f"{self._api.url}/-/ready") == 200, 60)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()

    def ask(self, path, **parameters):
        return self._api.ok("GET", f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}")["data"]

    def query(self, expression):
        """Return the values of an expression now."""
        return [float(each["value"][1]) for each in self.ask("query", query=expression)["result"]]

    def firing(self):
        return [alert for alert in self.ask("alerts")["alerts"] if alert["state"] == "firing"]
