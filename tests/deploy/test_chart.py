import json
import re
import subprocess

import pytest
import tomllib

from launchtree.cli.commands._service import serve
from tests.deploy.image import ROOT, run

CHART = ROOT / "deploy/chart"
LEAST = ["--set=image.repository=launchtree", "--set=kafka.brokers=kafka:9092"]
SECRETS = ("saslPassword", "saslToken", "kafkaCa", "kafkaCert", "kafkaKey", "httpToken")
EVERYTHING = [
    *LEAST,
    *(f"--set=secrets.{what}.name=my-{what.lower()}" for what in SECRETS),
    "--set=kafka.securityProtocol=SASL_SSL,kafka.saslUsername=007,env.LAUNCHTREE_HANG_SECONDS=30",
    "--set=serviceMonitor.enabled=true,serviceMonitor.labels.release=monitoring,image.pullSecrets={pull}",
    "--set=prometheusRule.enabled=true,prometheusRule.runbookUrl=https://example.com/runbook",
]


@pytest.fixture
def render(helm, tmp_path):
    """The chart's objects by kind. A second chart has Helm turn their YAML into JSON."""
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: json, version: 0.0.0}")
    (tmp_path / "templates/json.yaml").write_text(
        '{"all": [{{ range splitList "\\n---\\n" (.Files.Get "in") }}{{ fromYaml . | toJson }},{{ end }} null]}'
    )

    def rendered(settings):
        (tmp_path / "in").write_text(run(helm, "template", "watch", CHART, *settings))
        objects = json.loads(run(helm, "template", tmp_path).splitlines()[-1])["all"][:-1]
        return {each["kind"]: each for each in objects}

    return rendered


@pytest.mark.parametrize("settings", [LEAST, EVERYTHING], ids=["least", "everything"])
def test_the_chart_lints(helm, settings):
    assert "0 chart(s) failed" in run(helm, "lint", "--strict", CHART, *settings)


def test_by_default_it_is_a_confined_deployment_behind_a_service(render):
    objects = render(LEAST)
    assert objects.keys() == {"Deployment", "Service"}
    pod = objects["Deployment"]["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert container["image"] == f"launchtree:{version}"
    assert objects["Service"]["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert pod["spec"]["securityContext"]["runAsNonRoot"] and container["securityContext"]["readOnlyRootFilesystem"]
    assert container["livenessProbe"]["httpGet"]["path"] == "/healthz"
    assert container["readinessProbe"]["httpGet"]["path"] == "/readyz"
    assert container["resources"]["limits"]["memory"]


def test_secrets_arrive_as_files_and_every_variable_is_one_that_the_service_reads(render):
    pod = render(EVERYTHING)["Deployment"]["spec"]["template"]["spec"]
    (container,), (volume,) = pod["containers"], pod["volumes"]
    env = {each["name"]: each["value"] for each in container["env"]}
    folder = container["volumeMounts"][0]["mountPath"]
    mounted = {f"{folder}/{source['secret']['items'][0]['path']}" for source in volume["projected"]["sources"]}
    assert len(mounted) == len(SECRETS)
    assert {value for name, value in env.items() if name.endswith("_FILE")} == mounted
    assert (env["LAUNCHTREE_SASL_USERNAME"], env["LAUNCHTREE_HANG_SECONDS"]) == ("007", "30")
    flags = {parameter.envvar for parameter in serve.params}
    assert env.keys() - flags == {f"LAUNCHTREE_{name}_FILE" for name in ("SASL_PASSWORD", "SASL_TOKEN", "HTTP_TOKEN")}


def test_values_that_lack_a_secrets_key_give_the_default_one(render):
    assert render([*EVERYTHING, *(f"--set=secrets.{what}.key=null" for what in SECRETS)]) == render(EVERYTHING)


def test_oauth_needs_no_user(render):
    pod = render([*LEAST, "--set=kafka.saslMechanism=OAUTHBEARER"])["Deployment"]["spec"]["template"]["spec"]
    assert {"name": "LAUNCHTREE_SASL_MECHANISM", "value": "OAUTHBEARER"} in pod["containers"][0]["env"]


def test_the_operator_gets_the_token_the_job_name_and_the_same_rules(render, promtool, tmp_path):
    objects = render(EVERYTHING)
    monitor, labels = objects["ServiceMonitor"]["spec"], objects["Service"]["metadata"]["labels"]
    assert monitor["selector"]["matchLabels"].items() <= labels.items()
    assert labels[monitor["jobLabel"]] == "launchtree"
    assert monitor["endpoints"][0]["authorization"]["credentials"] == {"name": "my-httptoken", "key": "token"}
    spec = objects["PrometheusRule"]["spec"]
    alerts = [rule for group in spec["groups"] for rule in group["rules"] if "alert" in rule]
    assert [rule["alert"] for rule in alerts] == re.findall(r"alert: (\w+)", (CHART / "alerts.yml").read_text())
    assert all(rule["annotations"]["runbook_url"].startswith("https://example.com/runbook#") for rule in alerts)
    (tmp_path / "rules.json").write_text(json.dumps(spec))
    run(promtool, "check", "rules", "--lint-fatal", tmp_path / "rules.json")


@pytest.mark.parametrize(
    ("settings", "base"),
    [
        (
            [*LEAST, "--set=prometheusRule.enabled=true,prometheusRule.pageUrl=https://example.com/watch/"],
            "https://example.com/watch",
        ),
        ([*LEAST, "--set=prometheusRule.enabled=true"], "https://example.com/launchtree"),
    ],
    ids=["its value", "the external label"],
)
def test_the_charts_alerts_link_to_the_page(render, promtool, tmp_path, settings, base):
    (tmp_path / "rules.json").write_text(json.dumps(render(settings)["PrometheusRule"]["spec"]))
    cases = (
        (ROOT / "tests/deploy/incident-cases.yml").read_text().replace("../../deploy/chart/alerts.yml", "rules.json")
    )
    (tmp_path / "cases.yml").write_text(cases.replace("https://example.com/launchtree/?", f"{base}/?"))
    assert "SUCCESS" in run(promtool, "test", "rules", tmp_path / "cases.yml")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (LEAST[:1], "set kafka.brokers"),
        (LEAST[1:], "set image.repository"),
        ([*LEAST, "--set=secrets.token.name=x"], "secrets.token is not known"),
    ],
)
def test_a_missing_or_misspelt_value_is_named(helm, settings, said):
    done = subprocess.run([helm, "template", CHART, *settings], capture_output=True, text=True)
    assert done.returncode and said in done.stderr
