"""The optional HTTP token."""

import base64
import urllib.error
import urllib.request

import pytest

from launchtree import Publisher
from tests.running import RECORDED
from tests.serving import Service, launchtree

TOKEN = "open:sesame-4711"
TRACE = RECORDED / "nccl-collectives-healthy" / "rank0.pt.trace.json.gz"


def basic(text):
    return f"Basic {base64.b64encode(text.encode()).decode()}"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    file = tmp_path_factory.mktemp("token") / "token"
    file.write_bytes(f"{TOKEN}\r\n".encode())
    with Service("--log-level", "debug", LAUNCHTREE_HTTP_TOKEN_FILE=str(file)) as running:
        yield running


def test_only_the_probes_are_open(service):
    assert [service.status(path) for path in ("/healthz", "/readyz")] == [200, 200]
    assert {service.status(path) for path in ("/", "/metrics", "/v1/findings", "/unknown")} == {401}
    assert service.request("/v1/frames", bytes(2**23))[0] == 401


@pytest.mark.parametrize("header", [f"Bearer {TOKEN}", f"bearer {TOKEN}", basic(f"anyone:{TOKEN}"), basic(f":{TOKEN}")])
def test_the_token_is_a_bearer_token_or_a_password(service, header):
    assert service.request("/metrics", headers={"Authorization": header})[0] == 200


@pytest.mark.parametrize("header", ["", "Bearer", f"Bearer {TOKEN[:-1]}", "Bearer é", "Basic é=", "Basic a", TOKEN])
def test_anything_else_is_refused(service, header):
    assert service.request("/metrics", headers={"Authorization": header})[0] == 401


def test_a_browser_is_asked_for_a_password(service):
    with pytest.raises(urllib.error.HTTPError) as raised:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(service.url)
    with raised.value as reply:
        assert 'Basic realm="launchtree"' in reply.headers.get_all("WWW-Authenticate")


def test_a_malformed_request_does_not_put_the_token_in_the_log(service):
    assert service.request("/metrics", headers={"Authorization": f"Bearer {TOKEN}\x01"})[0] == 400
    assert service.status("/healthz") == 200
    assert TOKEN not in service.log


@pytest.mark.parametrize("command", [["replay", TRACE], ["simulate", "--ranks=2", "--steps=2"]])
def test_a_command_sends_the_token_and_says_when_it_is_refused(service, command):
    assert "accepted" in launchtree(*command, "--url", service.url, LAUNCHTREE_HTTP_TOKEN=TOKEN).stderr
    refused = launchtree(*command, "--url", service.url, check=False, LAUNCHTREE_HTTP_TOKEN="other")
    assert refused.returncode == 1
    assert refused.stderr.splitlines()[-1] == (
        f"launchtree: cannot send to {service.url}: HTTP 401: the token (LAUNCHTREE_HTTP_TOKEN) is missing or wrong"
    )


@pytest.mark.parametrize(("token", "rejected", "warnings"), [(TOKEN, 0, 0), ("other", 3, 1)])
def test_a_publisher_sends_the_token_and_warns_once_if_refused(service, monkeypatch, caplog, token, rejected, warnings):
    monkeypatch.setenv("LAUNCHTREE_HTTP_TOKEN", token)
    with Publisher(url=service.url) as publisher:
        for n in range(3):
            publisher.launch(n, n, "launch")
            assert publisher.flush(60) or rejected
        assert publisher.dropped.get("rejected", 0) == rejected
    assert len(caplog.messages) == warnings


def test_an_empty_token_file_does_not_leave_the_service_open(tmp_path):
    (file := tmp_path / "token").write_text("\n")
    done = launchtree("serve", "--listen=127.0.0.1:0", check=False, LAUNCHTREE_HTTP_TOKEN_FILE=str(file))
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "LAUNCHTREE_HTTP_TOKEN_FILE" in line
