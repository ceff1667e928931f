"""The Grafana dashboard asks only for what a router with a link and a route serves."""

import json
import re

from launcher import REPOSITORY

CONFIG = """
disk_limit = "1GiB"

[link.office]
url = "mqtt://OFFICE"

[route.up]
from = { topic = "plant/#" }
to = { link = "office" }
"""


def test_every_metric_and_label_of_the_dashboard_is_served(routers):
    served = {}
    for sample in routers(CONFIG, {"OFFICE": routers().address()}).metrics():
        name, _, labels = sample.partition("{")
        # Prometheus adds `instance`.
        served[name] = {"instance", *re.findall(r'(\w+)="', labels)}

    dashboard = json.loads((REPOSITORY / "packaging/grafana/corelane.json").read_text())
    queries = [target for panel in dashboard["panels"] for target in panel.get("targets", [])]
    queries += [
        {"expr": variable["query"]}
        for variable in dashboard["templating"]["list"]
        if "datasource" in variable
    ]
    assert queries
    for query in queries:
        names = re.findall(r"corelane_\w+", query["expr"])
        assert names and set(names) <= served.keys(), query
        labels = re.findall(r'(\w+)!?="', query["expr"]) + re.findall(r"by \((\w+)\)", query["expr"])
        labels += re.findall(r"{{(\w+)}}", query.get("legendFormat", ""))
        assert all(set(labels) <= served[name] for name in names), query
