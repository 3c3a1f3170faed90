"""The chart on a real API server, whose controllers make its pods. No pod runs."""

import io
import subprocess
import tarfile

import pytest

from tests.deploy.cluster import PodRefused, Release, define_operators_kinds
from tests.deploy.image import ROOT, run
from tests.deploy.test_chart import CHART, EVERYTHING, LEAST, SECRETS
from tests.release.released import PINNED

# What every release has understood.
EARLY = [
    *LEAST,
    "--set=kafka.securityProtocol=SASL_SSL,kafka.saslUsername=007",
    "--set=secrets.saslPassword.name=my-saslpassword,secrets.httpToken.name=my-httptoken",
    "--set=serviceMonitor.enabled=true,prometheusRule.enabled=true",
]


@pytest.fixture(scope="module")
def new_release(kubernetes, helm):
    define_operators_kinds(kubernetes)
    return lambda *name: Release(kubernetes, helm, *name)


@pytest.fixture
def release(new_release):
    return new_release()


@pytest.fixture(scope="module", params=PINNED, ids=lambda folder: folder.name)
def released_chart(request, tmp_path_factory):
    commit, folder = request.param.name, tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit, "deploy/chart"], capture_output=True)
    if archive.returncode:
        pytest.skip(f"commit {commit} is not in this checkout's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder / "deploy/chart"


@pytest.fixture(scope="module")
def fresh(new_release):
    """A first install of this chart, with every option on."""
    release = new_release()
    release.helm("install", CHART, *EARLY, *EVERYTHING)
    return release


def images(pods):
    return [container["image"] for pod in pods for container in pod["spec"]["containers"]]


def variables(pod):
    return {each["name"]: each.get("value", "") for each in pod["spec"]["containers"][0]["env"]}


def test_by_default_two_pods_are_admitted_as_restricted_and_the_service_selects_them(release):
    release.helm("install", CHART, *LEAST)
    pods = release.rolled_out()
    assert len(pods) == 2
    assert release.list("pods", release.specs()["services"]["selector"]) == pods


def test_with_every_option_on_the_pods_are_admitted_and_the_monitor_selects_the_service(fresh):
    pod, _ = fresh.rolled_out()
    (volume,) = pod["spec"]["volumes"]
    assert len(volume["projected"]["sources"]) == len(SECRETS)
    specs = fresh.specs()
    assert len(fresh.list("services", specs["servicemonitors"]["selector"]["matchLabels"])) == 1
    assert specs["prometheusrules"]["groups"]


def test_a_pod_that_is_less_confined_is_refused(release):
    release.helm("install", CHART, *LEAST, "--set=securityContext.allowPrivilegeEscalation=true")
    with pytest.raises(PodRefused, match=r'violates PodSecurity "restricted.*allowPrivilegeEscalation'):
        release.rolled_out()
    assert release.list("pods") == []


def test_numbers_and_booleans_arrive_as_the_text_that_was_written(release):
    written, text = {"large": 20260101, "part": 0.5, "flag": True}, {"large": "20260101", "part": "0.5", "flag": "true"}
    values = {
        "image": {"repository": "launchtree", "tag": 20260101, "pullSecrets": [20260102]},
        "kafka": {"brokers": "kafka:9092", "prefix": 20260103, "saslUsername": 20260104},
        "secrets": {"httpToken": {"name": 20260105, "key": 20260106}},
        "serviceMonitor": {"enabled": True, "labels": written},
        "prometheusRule": {"enabled": True, "labels": written},
        **dict.fromkeys(("env", "podAnnotations", "nodeSelector"), written),
    }
    release.helm("install", CHART, values=values)
    pod, _ = release.rolled_out()
    assert images([pod]) == ["launchtree:20260101"]
    assert pod["spec"]["imagePullSecrets"] == [{"name": "20260102"}]
    kafka = {"LAUNCHTREE_PREFIX": "20260103", "LAUNCHTREE_SASL_USERNAME": "20260104"}
    assert (text | kafka).items() <= variables(pod).items()
    assert pod["metadata"]["annotations"] == pod["spec"]["nodeSelector"] == text
    (monitor,) = release.list("servicemonitors", text)
    assert monitor["spec"]["endpoints"][0]["authorization"]["credentials"] == {"name": "20260105", "key": "20260106"}
    assert release.list("prometheusrules", text)


@pytest.mark.parametrize("name", ["2026.1", "a" * 53], ids=["digits and a dot", "the longest"])
def test_any_name_that_helm_allows_will_do(new_release, name):
    release = new_release(name)
    release.helm("install", CHART, *EVERYTHING)
    assert len(release.specs()) == 4


def test_an_upgrade_replaces_the_pods_behind_the_same_address_and_a_rollback_undoes_it(release, released_chart, fresh):
    release.helm("install", released_chart, *EARLY, "--set=image.tag=released")
    assert images(release.rolled_out()) == ["launchtree:released"] * 2
    before, (service,) = release.specs(), release.list("services")

    release.helm("upgrade", CHART, *EARLY, *EVERYTHING)
    assert images(release.rolled_out()) == images(fresh.rolled_out())
    assert release.specs() == fresh.specs()
    assert [each["spec"]["clusterIP"] for each in release.list("services")] == [service["spec"]["clusterIP"]]

    release.helm("rollback")
    assert images(release.rolled_out()) == ["launchtree:released"] * 2
    assert release.specs() == before


def test_with_reused_values_the_options_that_a_release_lacked_have_their_defaults(release, released_chart, fresh):
    release.helm("install", released_chart, *EARLY)
    release.helm("upgrade", CHART, "--reuse-values")
    assert len(release.rolled_out()) == 2
    release.helm("upgrade", CHART, "--reuse-values", *EVERYTHING)
    assert release.specs() == fresh.specs()


def test_a_large_number_stays_whole_when_values_are_reused(release, released_chart):
    release.helm("install", released_chart, *LEAST, "--set=env.LAUNCHTREE_MAX_SERIES=2000000")
    release.helm("upgrade", CHART, "--reuse-values")
    assert [variables(pod)["LAUNCHTREE_MAX_SERIES"] for pod in release.rolled_out()] == ["2000000"] * 2


def test_an_upgrade_to_another_version_leaves_the_immutable_selector_alone(release, released_chart, helm, tmp_path):
    run(helm, "package", CHART, "--version=99.0.0", "--app-version=99.0.0", "--destination", tmp_path)
    release.helm("install", released_chart, *LEAST)
    release.helm("upgrade", tmp_path / "launchtree-99.0.0.tgz", "--reuse-values")
    assert images(release.rolled_out()) == ["launchtree:99.0.0"] * 2
