"""Kubernetes' control plane on loopback. It has no node: pods are admitted and stored, and none runs."""

import json
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from tests.components.processes import Server, free_port, wait_until

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager")


class Refused(Exception):
    """The API server's answer to a request that it did not grant."""


class NotFound(Refused):
    pass


class Kubernetes:
    """`programs` has the path of each of PROGRAMS. Give a client `environment`, and nothing of your own."""

    def __init__(self, programs, folder):
        self._programs, self._folder = programs, Path(folder)
        self._port, self._token = free_port(), secrets.token_hex()
        self._url = f"https://127.0.0.1:{self._port}"
        self._key, self._certificate = self._folder / "key.pem", self._folder / "certificate.pem"
        self._kubeconfig = self._folder / "kubeconfig"
        self.environment = {"KUBECONFIG": str(self._kubeconfig), "HOME": str(self._folder)}

    def __enter__(self):
        self._write_credentials()
        trust = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self._certificate))
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), trust)
        with ExitStack() as self._servers:
            self._start_api_server(self._start_etcd())
            self._start_controllers()
            self._servers = self._servers.pop_all()
        return self

    def __exit__(self, *_):
        self._servers.close()

    def get(self, path):
        return self._request("GET", path)

    def create(self, path, body):
        return self._request("POST", path, body)

    def patch(self, path, body):
        return self._request("PATCH", path, body, "application/merge-patch+json")

    def _request(self, method, path, body=None, kind="application/json"):
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        request = urllib.request.Request(self._url + path, body and json.dumps(body).encode(), headers, method=method)
        try:
            with self._opener.open(request, timeout=30) as reply:
                return json.load(reply) if reply.headers.get_content_type() == "application/json" else reply.read()
        except urllib.error.HTTPError as error:
            raise (NotFound if error.code == 404 else Refused)(error.read().decode()) from None

    def _write_credentials(self):
        """One key serves TLS and signs service accounts' tokens. The only user may do everything."""
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", self._key]
        names = ["-subj", "/CN=kubernetes", "-addext", "subjectAltName=IP:127.0.0.1"]
        command = ["openssl", "req", "-x509", "-days", "2", *key, *names, "-out", self._certificate]
        subprocess.run(command, check=True, capture_output=True)
        (self._folder / "tokens.csv").write_text(f"{self._token},test,test,system:masters\n")
        cluster = {"server": self._url, "certificate-authority": str(self._certificate)}
        settings = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self._kubeconfig.touch(0o600)
        self._kubeconfig.write_text(json.dumps(settings))

    def _start(self, name, ready, *flags):
        # The data is thrown away, so there is no need to wait for an orderly end.
        self._servers.callback(Server([self._programs[name], *flags], self._folder / f"{name}.log", ready).kill)

    def _start_etcd(self):
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._start(
            "etcd",
            "ready to serve client requests",
            f"--data-dir={self._folder / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        return clients

    def _start_api_server(self, etcd):
        self._start(
            "kube-apiserver",
            "Serving securely",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",  # Any other refuses to advertise loopback.
            f"--tls-cert-file={self._certificate}",
            f"--tls-private-key-file={self._key}",
            f"--token-auth-file={self._folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self._url}",
            f"--service-account-key-file={self._certificate}",
            f"--service-account-signing-key-file={self._key}",
            "--service-cluster-ip-range=10.0.0.0/24",
        )
        wait_until(self._is_ready, 120)

    def _is_ready(self):
        try:
            return self.get("/readyz")
        except Refused:
            return False

    def _start_controllers(self):
        self._start(
            "kube-controller-manager",
            "Caches are synced",
            f"--kubeconfig={self._kubeconfig}",
            "--controllers=deployment,replicaset,serviceaccount",
            "--leader-elect=false",
            "--secure-port=0",  # It listens nowhere.
            "--kube-api-qps=200",
        )
