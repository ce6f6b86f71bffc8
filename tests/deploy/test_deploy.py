"""The image, the Compose file, the Helm chart, the alerts and the dashboard."""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

from stilltrue import metrics
from stilltrue.http import HttpServer
from stilltrue.kafka import groups
from stilltrue.local.cache import KAFKA_VERSION
from stilltrue.local.redis import DEFAULTS
from stilltrue.settings import Settings, variable

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm" / "stilltrue"
ALERTS, DASHBOARD = CHART / "files" / "alerts.yaml", CHART / "files" / "dashboard.json"
MANUAL = ROOT / "docs" / "reference" / "monitoring.md"

TOKEN = "a-token-of-some-length"
REQUIRED = "--set=image.repository=example/stilltrue,kafka=kafka:9092,secret=settings"
EVERYTHING = (
    "--set=keda.enabled=true,keda.authenticationRef=auth,keda.stateLag=5000000,filesSecret=tls,"
    "monitoring.podMonitor=true,monitoring.rules=true,monitoring.dashboard=true,"
    "processes=4,monitoring.labels.release=watch,prefix=p,env.STILLTRUE_KAFKA_TLS=true"
)


def rendered(helm, *values):
    documents = yaml.safe_load_all(helm("template", "memory", CHART, *values))
    return {document["kind"]: document for document in documents if document}


def accepted(monkeypatch, env):
    """The settings that a worker would read, once it has agreed to serve with them."""
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    HttpServer(Settings.load(), host=None)  # it binds nothing until told to listen
    return Settings.load()


def test_compose_gives_workers_settings_that_they_accept(compose, monkeypatch):
    file = f"--file={DEPLOY / 'compose.yaml'}"
    services = yaml.safe_load(compose(file, "config", STILLTRUE_TOKEN=TOKEN))["services"]
    worker = services["worker"]
    assert accepted(monkeypatch, worker["environment"]).kafka == "kafka:9092"
    assert (Path(worker["build"]["context"]) / worker["build"]["dockerfile"]).exists()
    published = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in published} == {"127.0.0.1"}
    assert services["kafka"]["image"].endswith(KAFKA_VERSION)
    flags = services["redis"]["command"][1:]
    tested = {(f"--{name}", value) for name, value in DEFAULTS.items() if name != "bind"}
    assert set(zip(flags[::2], flags[1::2], strict=True)) == tested


def test_compose_has_no_default_token(compose):
    file = f"--file={DEPLOY / 'compose.yaml'}"
    assert "STILLTRUE_TOKEN" in compose(file, "config", succeeds=False)


def test_the_image_is_not_root_and_copies_only_what_it_is_sent():
    text = (DEPLOY / "Dockerfile").read_text()
    assert int(re.search(r"^USER (\d+)", text, re.M)[1]) > 0
    copied = {
        name for line in re.findall(r"^COPY (\w.*) \S+$", text, re.M) for name in line.split()
    }
    sent = set(re.findall(r"^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.M))
    assert copied == sent
    assert all((ROOT / name).exists() for name in copied)


@pytest.mark.parametrize("values", [[REQUIRED], [REQUIRED, EVERYTHING]], ids=["least", "most"])
def test_the_chart_gives_workers_settings_that_they_accept(helm, monkeypatch, values):
    helm("lint", "--strict", CHART, *values)
    objects = rendered(helm, *values)
    pod = objects["Deployment"]["spec"]["template"]
    (worker,) = pod["spec"]["containers"]
    secret = {"STILLTRUE_REDIS": "redis://r", "STILLTRUE_HTTP_TOKENS": json.dumps({TOKEN: "*"})}
    env = {
        entry["name"]: entry.get("value") or secret[entry["valueFrom"]["secretKeyRef"]["key"]]
        for entry in worker["env"]
    }
    assert accepted(monkeypatch, env).http.endswith(f":{worker['ports'][0]['containerPort']}")
    assert Settings.load().processes == (4 if EVERYTHING in values else 1)
    assert "/tmp" in {mount["mountPath"] for mount in worker["volumeMounts"]}
    assert worker["livenessProbe"]["httpGet"]["path"] == "/healthz"
    assert worker["readinessProbe"]["httpGet"]["path"] == "/readyz"
    assert objects["Service"]["spec"]["selector"] == pod["metadata"]["labels"]
    assert (
        objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"]
        == pod["metadata"]["labels"]
    )


@pytest.mark.parametrize("value", ["image.repository", "kafka", "secret"])
def test_the_chart_names_a_missing_value(helm, value):
    assert f"`{value}`" in helm("template", CHART, REQUIRED, f"--set={value}=", succeeds=False)


def test_keda_watches_the_groups_that_workers_commit_to(helm):
    objects = rendered(helm, REQUIRED, EVERYTHING)
    scaler = objects["ScaledObject"]["spec"]
    assert scaler["scaleTargetRef"]["name"] == objects["Deployment"]["metadata"]["name"]
    assert "replicas" not in objects["Deployment"]["spec"]
    triggers = [trigger["metadata"] for trigger in scaler["triggers"]]
    assert {trigger["consumerGroup"]: trigger["lagThreshold"] for trigger in triggers} == {
        f"p.{groups.STATE}": "5000000",
        f"p.{groups.REQUESTS}": "2000",
    }


def test_keda_gets_broker_names_that_resolve_from_its_own_namespace(helm):
    brokers = r"--set=kafka=kafka:9092\,b.example:9092"
    objects = rendered(helm, REQUIRED, EVERYTHING, brokers, "--namespace=shop")
    triggers = objects["ScaledObject"]["spec"]["triggers"]
    named = {trigger["metadata"]["bootstrapServers"] for trigger in triggers}
    assert named == {"kafka.shop.svc:9092,b.example:9092"}


def test_workers_run_under_the_charts_service_account_or_a_given_one(helm):
    def account(objects):
        return objects["Deployment"]["spec"]["template"]["spec"]["serviceAccountName"]

    made = rendered(helm, REQUIRED, "--set=serviceAccount.annotations.role=r")
    assert account(made) == made["ServiceAccount"]["metadata"]["name"]
    assert made["ServiceAccount"]["metadata"]["annotations"] == {"role": "r"}
    given = rendered(helm, REQUIRED, "--set=serviceAccount.name=mine")
    assert (account(given), "ServiceAccount" in given) == ("mine", False)


def test_the_chart_carries_the_alerts_and_the_dashboard_unchanged(helm):
    objects = rendered(helm, REQUIRED, EVERYTHING)
    assert objects["PrometheusRule"]["spec"] == yaml.safe_load(ALERTS.read_text())
    assert objects["PrometheusRule"]["metadata"]["labels"]["release"] == "watch"
    assert objects["ConfigMap"]["data"]["stilltrue.json"] == DASHBOARD.read_text()


def test_each_alert_fires_on_its_cause(promtool):
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yaml"))


def test_the_dashboards_queries_parse(promtool, tmp_path):
    panels = json.loads(DASHBOARD.read_text().replace("$__rate_interval", "5m"))["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [{"record": f"query{n}", "expr": query} for n, query in enumerate(queries)]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "g", "rules": rules}]}))
    assert f"{len(queries)} rules found" in promtool("check", "rules", tmp_path / "rules.yaml")


def test_the_metrics_pass_prometheus_lint(promtool):
    promtool(
        "check",
        "metrics",
        stdin=metrics.Scrape({0: os.getpid(), 1: os.getppid()}).encode().decode(),
    )


def test_the_metrics_that_are_named_are_those_that_exist():
    declared = set(re.findall(r"# TYPE (stilltrue_\w+)", metrics.Scrape({}).encode().decode()))

    def named(path):
        return {n.removesuffix("_bucket") for n in re.findall(r"stilltrue_\w+", path.read_text())}

    assert named(ALERTS) <= declared
    assert named(DASHBOARD) == named(MANUAL) == declared


def test_the_settings_that_are_named_exist():
    files = [MANUAL, *ROOT.glob("docs/how-to/*.md"), *filter(Path.is_file, DEPLOY.rglob("*"))]
    named = {name for file in files for name in re.findall(r"STILLTRUE_\w+", file.read_text())}
    assert named <= set(map(variable, [*Settings.__struct_fields__, "address", "log_level"]))


def test_the_manual_lists_every_alert():
    pattern = re.compile(r"Stilltrue[A-Z]\w+")
    assert set(pattern.findall(MANUAL.read_text())) == set(pattern.findall(ALERTS.read_text()))
