"""The alert rules and the dashboard, against the metrics that a cluster really has."""

import json
import re

import yaml

from harness import ROOT
from watched import busy_cluster, promtool

ALERTS = ROOT / "deploy/monitoring/alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
PANELS = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]

# For each alert: series, with their values when all is well and when it should fire.
CASES = {
    "MusterCoordinatorDown": {'muster_build_info{role="coordinator"}': ("1x90", "1 stale")},
    "MusterExpertsMissing": {
        'muster_model_missing_experts{model="m"}': ("3x90", "3x90"),
        'muster_model_state{model="m",state="loading"}': ("1x90", "0x90"),
    },
    "MusterModelDegraded": {'muster_model_state{model="m",state="degraded"}': ("0x90", "1x90")},
    "MusterWorkerDown": {
        'muster_worker_state{worker="w",state="active"}': ("1x90", "0x90"),
        'muster_worker_state{worker="w",state="dead"}': ("0x90", "1x90"),
    },
    "MusterExecFailing": {
        'muster_worker_exec_calls_total{worker="w"}': ("0+100x90", "0+100x90"),
        'muster_worker_exec_failures_total{worker="w"}': ("0+1x90", "0+20x90"),
    },
    "MusterJobStalled": {'muster_job_waiting_seconds{name="j"}': ("1x90", "200x90")},
    "MusterRunFailed": {'muster_run_state{run="r",state="failed"}': ("0x90", "1x90")},
    "MusterRunStalled": {
        'muster_run_step{run="r"}': ("0+1x90", "7x90"),
        'muster_run_state{run="r",state="running"}': ("1x90", "1x90"),
    },
    "MusterCertificateExpiring": {
        "muster_certificate_expiry_timestamp_seconds": ("9999999x90", "9999999x90"),
        'muster_worker_certificate_expiry_timestamp_seconds{worker="w"}': ("0x90", "99999x90"),
    },
    "MusterClockSkew": {'muster_worker_clock_offset_seconds{worker="w"}': ("0.1x90", "-9x90")},
}


def test_promtool_accepts_the_rules_and_the_dashboards_queries(tmp_path):
    plain = (query.replace("$__rate_interval", "1m") for query in QUERIES)
    rules = [{"record": f"panel:{number}", "expr": query} for number, query in enumerate(plain)]
    (tmp_path / "panels.yaml").write_text(json.dumps({"groups": [{"name": "p", "rules": rules}]}))
    said = promtool("check", "rules", ALERTS, tmp_path / "panels.yaml")
    assert re.findall(r"SUCCESS: (\d+) rules", said) == [str(len(RULES)), str(len(QUERIES))]


def test_each_alert_fires_for_its_trouble_and_not_otherwise(tmp_path):
    assert CASES.keys() == {rule["alert"] for rule in RULES}
    tests = [
        {
            "name": f"{alert} {fires}",
            "interval": "1m",
            "input_series": [
                {"series": name, "values": both[fires]} for name, both in series.items()
            ],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="{alert}",alertstate="firing"}})',
                    "eval_time": "80m",
                    "exp_samples": [{"labels": "{}", "value": 1}] * fires,
                }
            ],
        }
        for alert, series in CASES.items()
        for fires in (0, 1)
    ]
    (tmp_path / "tests.yaml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    promtool("test", "rules", tmp_path / "tests.yaml")


def test_the_rules_the_dashboard_and_the_manual_name_only_metrics_that_exist(tmp_path):
    with busy_cluster(tmp_path) as cluster:
        text = cluster.coordinator.get("/metrics")[1]
    served = set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))
    uses = [*QUERIES, *(rule["expr"] for rule in RULES), (ROOT / "docs/watching.md").read_text()]
    named = set(re.findall(r"\bmuster_\w*[a-z]\b", " ".join(uses)))
    assert len(named) > 20
    assert named <= served
