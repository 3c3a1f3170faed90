"""A Helm release in a namespace of its own, and stand-ins for the Prometheus Operator's two kinds."""

import json
import subprocess
import uuid
from contextlib import suppress

from tests.components import wait_until
from tests.components.kubernetes import NotFound
from tests.deploy.image import run

_GROUPS = {
    "deployments": "apis/apps/v1",
    "replicasets": "apis/apps/v1",
    "servicemonitors": "apis/monitoring.coreos.com/v1",
    "prometheusrules": "apis/monitoring.coreos.com/v1",
}
_TEXT = {"type": "string"}
_TEXTS = {"type": "object", "additionalProperties": _TEXT}
_DURATION = {"type": "string", "pattern": "^([0-9]+(ms|[smhdwy]))+$"}


def _object(*required, **fields):
    return {"type": "object", "properties": fields, "required": required}


def _list(items):
    return {"type": "array", "items": items}


_ENDPOINT = _object(
    port=_TEXT, interval=_DURATION, authorization=_object(credentials=_object("key", name=_TEXT, key=_TEXT))
)
_RULE = _object("expr", record=_TEXT, alert=_TEXT, expr=_TEXT, labels=_TEXTS, annotations=_TEXTS, **{"for": _DURATION})
_SPECS = {
    "ServiceMonitor": _object(jobLabel=_TEXT, selector=_object(matchLabels=_TEXTS), endpoints=_list(_ENDPOINT)),
    "PrometheusRule": _object(groups=_list(_object("name", name=_TEXT, interval=_DURATION, rules=_list(_RULE)))),
}


def define_operators_kinds(kubernetes):
    """They have only the fields that the chart sets."""
    for kind, spec in _SPECS.items():
        plural, schema = f"{kind.lower()}s", {"openAPIV3Schema": _object(spec=spec)}
        definition = {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        kubernetes.create(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            {"metadata": {"name": f"{plural}.monitoring.coreos.com"}, "spec": definition},
        )

    def established():
        definitions = kubernetes.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")["items"]
        return all(_condition(each, "Established") for each in definitions)

    wait_until(established)


def _condition(each, name):
    conditions = each.get("status", {}).get("conditions") or ()
    return next((one for one in conditions if (one["type"], one["status"]) == (name, "True")), None)


class PodRefused(Exception):
    """Why a ReplicaSet could not make its pod."""


class Release:
    """Its namespace enforces the Pod Security level `restricted`."""

    def __init__(self, kubernetes, helm, name="watch"):
        self._kubernetes, self._helm, self._name = kubernetes, helm, name
        self._namespace = f"test-{uuid.uuid4().hex[:12]}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        kubernetes.create("/api/v1/namespaces", {"metadata": {"name": self._namespace, "labels": labels}})
        wait_until(lambda: self.list("serviceaccounts"))

    def helm(self, command, *arguments, values=None):
        """`values` are read as those of a file are."""
        where = [self._name, f"--namespace={self._namespace}"]
        given = {"stdin": subprocess.DEVNULL} if values is None else {"input": json.dumps(values)}
        flags = [] if values is None else ["--values=-"]
        return run(self._helm, command, *where, *arguments, *flags, env=self._kubernetes.environment, **given)

    def _path(self, plural):
        return f"/{_GROUPS.get(plural, 'api/v1')}/namespaces/{self._namespace}/{plural}"

    def list(self, plural, selector=None):
        query = ",".join(f"{name}={value}" for name, value in (selector or {}).items())
        return self._kubernetes.get(f"{self._path(plural)}?labelSelector={query}")["items"]

    def specs(self):
        """What the API server holds of the release, without the Service's address, which it chooses itself."""
        kinds = ("deployments", "services", "servicemonitors", "prometheusrules")
        return {
            plural: {name: value for name, value in each["spec"].items() if not name.startswith("clusterIP")}
            for plural in kinds
            for each in self.list(plural)
        }

    def rolled_out(self):
        """The pods, once all are of the Deployment's present template. In a kubelet's place, it calls each ready."""
        wait_until(self._roll)
        return self.list("pods")

    def _roll(self):
        for replicas in self.list("replicasets"):
            if failure := _condition(replicas, "ReplicaFailure"):
                raise PodRefused(failure["message"])
        pods = self.list("pods")
        for pod in pods:
            if not _condition(pod, "Ready"):
                status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                with suppress(NotFound):  # The rollout has removed it meanwhile.
                    self._kubernetes.patch(f"{self._path('pods')}/{pod['metadata']['name']}/status", {"status": status})
        (deployment,) = self.list("deployments")
        status = deployment["status"]
        counts = {len(pods), *(status.get(count) for count in ("replicas", "updatedReplicas", "readyReplicas"))}
        is_seen = status.get("observedGeneration") == deployment["metadata"]["generation"]
        return is_seen and counts == {deployment["spec"]["replicas"]}
