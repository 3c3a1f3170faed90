"""TLS and SASL against a real broker."""

import asyncio
import json
import logging
import pickle
import socket
import socketserver
import threading

import pytest

from launchtree import Publisher
from launchtree.broker._connection import Connection
from launchtree.broker._errors import BrokerError, Unreachable
from launchtree.broker._topics import ensure_topics
from launchtree.producer.transport._replay import send_frames
from launchtree.wire._frames import Frame
from tests.broker.secured import KEY_PASSWORD, PASSWORD, USER, token
from tests.components import wait_until
from tests.running import RECORDED, trees_of
from tests.serving import Service, launchtree, records

TRACE = RECORDED / "nccl-collectives-healthy" / "rank0.pt.trace.json.gz"
WRONG = "incorrect-donkey"
TLS = {"security_protocol": "SSL", "ssl_ca_file": "ca.pem"}
MUTUAL = TLS | {"ssl_cert_file": "client.pem", "ssl_key_file": "client.key", "ssl_key_password": KEY_PASSWORD}
LOGIN = {"security_protocol": "SASL_PLAINTEXT", "sasl_username": USER, "sasl_password": PASSWORD}
SASL_SSL = LOGIN | TLS | {"security_protocol": "SASL_SSL"}
OAUTH = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "OAUTHBEARER"}


def failure_of(connection):
    with pytest.raises(BrokerError) as raised:
        asyncio.run(ensure_topics(connection))
    return raised.value


def test_a_round_trip_over_sasl_ssl_shows_no_password(secured, configure, prefix, kcat, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    variables = configure(
        **SASL_SSL | {"sasl_password": ""},
        sasl_password_file=tmp_path / "password",
        brokers=secured.brokers,
        prefix=prefix,
    )
    expected = len(trees_of(TRACE)) + 1
    with Service("--partitions", 1, "--log-level", "debug", **variables) as service:
        by_flags = [f"--sasl-username={USER}", "--sasl-mechanism=scram-sha-256", "--security-protocol=sasl_ssl"]
        overruled = variables | {"LAUNCHTREE_SASL_USERNAME": "nobody", "LAUNCHTREE_SECURITY_PROTOCOL": "SSL"}
        launchtree("replay", TRACE, *by_flags, **overruled)
        with Publisher(job="live") as publisher:
            publisher.task(15, 0, 1, 1)
            publisher.communication(12, 18)
            publisher.launch(10, 20, "all_reduce")
            publisher.execution(30, 40, 0, 1, 1)
            pickled = pickle.dumps(publisher)
            assert publisher.close(60)
            assert not any(publisher.dropped.values())
        wait_until(lambda: service.total("launchtree_trees_total") == expected)
        assert service.stop() == 0
        assert f"Authenticated as {USER} via PLAIN" in service.log
        assert PASSWORD not in service.log + caplog.text
    assert PASSWORD.encode() not in pickled
    assert sum(len(batch["trees"]) for batch in records(kcat, secured.internal, f"{prefix}.trees")) == expected
    assert json.loads(launchtree("report", "--json", **variables).stdout)["findings"] == []


@pytest.mark.parametrize(
    "settings",
    [SASL_SSL | {"sasl_mechanism": "SCRAM-SHA-512"}, LOGIN | {"sasl_mechanism": "SCRAM-SHA-512"}, MUTUAL],
    ids=lambda settings: settings["security_protocol"],
)
def test_frames_are_accepted_with_scram_and_with_a_client_certificate(secured, configure, settings):
    configure(**settings)
    connection = Connection(secured.addresses[settings["security_protocol"]])
    assert send_frames([Frame(1, "j", 0, "s", 0)], connection=connection) == 1


@pytest.mark.parametrize(
    ("listener", "settings", "cause"),
    [
        ("SASL_SSL", SASL_SSL | {"sasl_password": WRONG}, "wrong user name or password for 'trainer' with PLAIN"),
        ("SASL_SSL", SASL_SSL | {"sasl_password": WRONG, "sasl_mechanism": "SCRAM-SHA-256"}, "wrong user name or"),
        ("SASL_SSL", SASL_SSL | {"ssl_ca_file": "stranger.pem"}, "certificate is not trusted"),
        ("SASL_SSL", SASL_SSL | {"ssl_ca_file": ""}, "check LAUNCHTREE_SSL_CA_FILE"),
        ("SASL_SSL", TLS, "wants a SASL login (PLAIN, SCRAM-SHA-256, SCRAM-SHA-512)"),
        ("SASL_SSL", LOGIN, "wants TLS"),
        ("SASL_SSL", {}, "wants TLS"),
        ("SASL_PLAINTEXT", LOGIN, "offers OAUTHBEARER, SCRAM-SHA-512, not PLAIN"),
        ("SASL_PLAINTEXT", OAUTH | {"sasl_token": WRONG}, "token (LAUNCHTREE_SASL_TOKEN) is refused"),
        ("SASL_PLAINTEXT", SASL_SSL, "does not use TLS"),
        ("SASL_PLAINTEXT", {}, "wants a SASL login"),
        ("PLAINTEXT", TLS, "does not use TLS"),
        ("PLAINTEXT", LOGIN, "does not use SASL"),
        ("SSL", TLS, "wants a client certificate"),
        ("SSL", TLS | {"ssl_cert_file": "stranger.pem", "ssl_key_file": "stranger.key"}, "wants a client certificate"),
        ("misnamed", TLS, "(advertised.listeners), and there: the broker's certificate is not trusted: Hostname"),
    ],
)
def test_a_refusal_is_fatal_and_names_its_cause(secured, configure, caplog, listener, settings, cause):
    caplog.set_level(logging.DEBUG)
    configure(**settings)
    error = failure_of(Connection(secured.addresses[listener]))
    assert cause in str(error)
    assert not isinstance(error, Unreachable)
    assert not any(secret in f"{error} {caplog.text}" for secret in (PASSWORD, WRONG))


def test_each_connection_reads_the_token_again_and_no_log_shows_it(secured, configure, prefix, tmp_path):
    (file := tmp_path / "token").write_text(good := token(3600))
    address = secured.addresses["SASL_PLAINTEXT"]
    variables = configure(**OAUTH, sasl_token_file=file, sasl_extensions="pool=a-1", brokers=address, prefix=prefix)
    with Service("--partitions", 1, "--log-level", "debug", **variables) as service:
        with Publisher(job="live") as publisher:
            publisher.launch(10, 20, "all_reduce")
            assert publisher.close(60)
        wait_until(lambda: service.total("launchtree_events_total") == 1)
        assert good not in service.log
    provider = Connection(address).client_options()["sasl_oauth_token_provider"]
    file.write_text(expired := token(-600))
    assert asyncio.run(provider.token()) == expired
    assert "may have expired" in str(failure_of(Connection(address)))


def test_a_certificate_for_another_name_is_refused(secured, configure):
    configure(**SASL_SSL)
    error = failure_of(Connection(secured.brokers.replace("127.0.0.1", "localhost")))
    assert "not valid for 'localhost'" in str(error)
    assert not isinstance(error, Unreachable)


@pytest.mark.parametrize(
    "command", [["serve", "--listen=127.0.0.1:0", "--log-level=warning", "--connect-seconds=1000"], ["replay", TRACE]]
)
def test_a_command_with_a_wrong_password_ends_in_one_line(secured, configure, command):
    variables = configure(**SASL_SSL | {"sasl_password": WRONG})
    done = launchtree(*command, "--brokers", secured.brokers, check=False, **variables)
    assert done.returncode == 1
    assert done.stderr.splitlines() == [
        f"launchtree: cannot use Kafka at {secured.brokers}: wrong user name or password for 'trainer' with PLAIN"
    ]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [({"sasl_password": WRONG}, "wrong user name or password"), ({"ssl_ca_file": "absent.pem"}, "absent.pem")],
)
def test_a_refused_publisher_warns_once_and_counts_what_it_drops(secured, configure, caplog, mistake, cause):
    configure(**SASL_SSL | mistake)
    with Publisher(brokers=secured.brokers) as publisher:
        for n in range(3):
            publisher.launch(n, n, "lost")
            publisher.flush(60)
        assert publisher.dropped["rejected"] == 3
    (warning,) = caplog.messages
    assert cause in warning
    assert WRONG not in warning


@pytest.mark.parametrize("settings", [{}, SASL_SSL])
def test_a_closed_port_and_a_proxy_without_its_broker_are_worth_another_try(configure, settings):
    configure(**settings)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        error = failure_of(Connection(f"127.0.0.1:{closed.getsockname()[1]}"))
    assert isinstance(error, Unreachable)
    assert str(error).endswith("Connection refused")

    with socketserver.TCPServer(("127.0.0.1", 0), socketserver.BaseRequestHandler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            error = failure_of(Connection(f"127.0.0.1:{proxy.server_address[1]}"))
        finally:
            proxy.shutdown()
    assert isinstance(error, Unreachable)
    assert "hung up" in str(error)
