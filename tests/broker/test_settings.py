"""Security settings that cannot work are refused before anything connects."""

import pickle

import pytest

from launchtree.broker._connection import Connection
from launchtree.broker._errors import BrokerError
from tests.broker.secured import KEY_PASSWORD, PASSWORD
from tests.serving import launchtree

LOGIN = {"security_protocol": "SASL_PLAINTEXT", "sasl_username": "u"}
CLIENT = {"security_protocol": "SSL", "ssl_cert_file": "client.pem", "ssl_key_file": "client.key"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"security_protocol": "TLS"}, "not one of PLAINTEXT, SSL"),
        ({"ssl_ca_file": "ca.pem"}, "LAUNCHTREE_SSL_CA_FILE needs LAUNCHTREE_SECURITY_PROTOCOL"),
        ({"sasl_username": "u"}, "LAUNCHTREE_SASL_USERNAME needs LAUNCHTREE_SECURITY_PROTOCOL"),
        (LOGIN, "SASL needs"),
        (LOGIN | {"sasl_mechanism": "OAUTHBEARER"}, "OAUTHBEARER needs LAUNCHTREE_SASL_TOKEN"),
        (LOGIN | {"sasl_mechanism": "OAUTHBEARER", "sasl_token": "t", "sasl_extensions": "pool"}, "takes NAME=VALUE"),
        ({"sasl_mechanism": "OAUTHBEARER"}, "LAUNCHTREE_SASL_MECHANISM needs LAUNCHTREE_SECURITY_PROTOCOL"),
        ({"compression": "zip"}, "LAUNCHTREE_COMPRESSION is 'zip', not one of"),
        (LOGIN | {"sasl_password": PASSWORD, "sasl_mechanism": "GSSAPI"}, "not one of PLAIN, SCRAM"),
        (LOGIN | {"sasl_password": PASSWORD, "sasl_password_file": "ca.pem"}, "not both"),
        (LOGIN | {"sasl_password_file": PASSWORD}, "LAUNCHTREE_SASL_PASSWORD_FILE: No such file"),
        (LOGIN | {"sasl_password_file": "ca.pem"}, "must hold one line"),
        (CLIENT | {"ssl_ca_file": "absent.pem"}, "absent.pem (LAUNCHTREE_SSL_CA_FILE): No such file"),
        (CLIENT | {"ssl_ca_file": "ca.key"}, "holds no PEM certificate"),
        (CLIENT, "LAUNCHTREE_SSL_KEY_PASSWORD is missing or wrong"),
        (CLIENT | {"ssl_key_password": PASSWORD}, "LAUNCHTREE_SSL_KEY_PASSWORD is missing or wrong"),
        (CLIENT | {"ssl_key_file": "stranger.key"}, "the key belongs to another certificate"),
        (CLIENT | {"ssl_cert_file": ""}, "needs LAUNCHTREE_SSL_CERT_FILE"),
        (CLIENT | {"ssl_key_file": f"-----BEGIN PRIVATE KEY-----\n{PASSWORD}"}, "not its content"),
    ],
)
def test_a_mistake_is_named_without_the_secret(configure, settings, cause):
    configure(**settings)
    with pytest.raises(BrokerError) as raised:
        Connection("127.0.0.1:1").client_options()
    assert cause in str(raised.value)
    assert PASSWORD not in str(raised.value)


def test_a_password_file_is_read_for_each_client_however_it_was_saved(configure, tmp_path):
    file = tmp_path / "pass wörd"
    configure(**LOGIN, sasl_password_file=file)
    connection = Connection("127.0.0.1:1")
    for saved, password in [("one", "one"), ("two\n", "two"), ("\ufeff thrée \r\n", " thrée ")]:
        file.write_bytes(saved.encode())
        assert connection.client_options()["sasl_plain_password"] == password


def test_a_connection_holds_no_secret(configure):
    configure(
        **CLIENT | LOGIN | {"security_protocol": "sasl_ssl"}, sasl_password=PASSWORD, ssl_key_password=KEY_PASSWORD
    )
    connection = Connection("127.0.0.1:1")
    assert connection.client_options()["sasl_plain_password"] == PASSWORD
    shown = f"{connection!r} {pickle.dumps(connection)!r}"
    assert PASSWORD not in shown
    assert KEY_PASSWORD not in shown


def test_the_service_does_not_start_without_a_file_that_it_needs(tmp_path):
    flags = ["--brokers=127.0.0.1:1", "--security-protocol=SSL", f"--ssl-ca-file={tmp_path}/absent.pem"]
    done = launchtree("serve", "--listen=127.0.0.1:0", *flags, check=False)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "absent.pem" in line
