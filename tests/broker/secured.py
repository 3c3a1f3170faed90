"""Certificates, and one broker with a listener for each security protocol."""

import base64
import json
import subprocess
import time

from tests.components import free_port
from tests.components.kafka import Kafka

USER = "trainer"
PASSWORD = "correct-horse-battery"
KEY_PASSWORD = "staple-of-the-key"
_PROTOCOLS = {"LOGIN": "SASL_PLAINTEXT", "MUTUAL": "SSL"}


def make_certificates(folder):
    """`ca` signs `broker`, which is 127.0.0.1 and not localhost, and `client`, whose key is encrypted."""

    def make(name, *arguments):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", "-days", "2", "-subj", f"/CN={name}", "-out", f"{name}.pem", *key]
        subprocess.run([*command, *arguments], cwd=folder, check=True, capture_output=True)

    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    make("ca", "-nodes", "-addext", "keyUsage=keyCertSign")
    make("stranger", "-nodes")
    make("broker", "-nodes", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    make("client", "-passout", f"pass:{KEY_PASSWORD}", *signed)
    return folder


def token(seconds):
    """An unsigned JWT that lasts so long. Kafka's own validator takes these unless it is given a key."""
    now = int(time.time())
    parts = ({"alg": "none"}, {"sub": USER, "iat": now - 3600, "exp": now + seconds})
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


def secured_kafka(folder, certificates):
    """Not yet started. `addresses` has one address for each protocol; SSL there is mutual."""
    keystore = folder / "keystore.pem"
    keystore.write_text((certificates / "broker.key").read_text() + (certificates / "broker.pem").read_text())
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keystore,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates / "ca.pem",
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.login.sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.login.oauthbearer.sasl.jaas.config": (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;"
        ),
        "listener.name.client.plain.sasl.jaas.config": (
            f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        ),
    }
    for listener in ("client.scram-sha-256", "client.scram-sha-512", "login.scram-sha-512"):
        module = "org.apache.kafka.common.security.scram.ScramLoginModule"
        properties[f"listener.name.{listener}.sasl.jaas.config"] = f"{module} required;"
    kafka = Kafka(folder, properties, protocol="SASL_SSL")
    kafka.addresses = {"SASL_SSL": kafka.brokers, "PLAINTEXT": kafka.internal}
    for name, protocol in _PROTOCOLS.items():
        kafka.addresses[protocol] = f"127.0.0.1:{free_port()}"
        kafka.properties["listeners"] += f",{name}://{kafka.addresses[protocol]}"
        kafka.properties["listener.security.protocol.map"] += f",{name}:{protocol}"

    # This one sends its clients on to a name that its certificate lacks.
    port = free_port()
    kafka.addresses["misnamed"] = f"127.0.0.1:{port}"
    kafka.properties["advertised.listeners"] = f"{kafka.properties['listeners']},MISNAMED://localhost:{port}"
    kafka.properties["listeners"] += f",MISNAMED://127.0.0.1:{port}"
    kafka.properties["listener.security.protocol.map"] += ",MISNAMED:SSL"

    settings = folder / "format.properties"
    settings.write_text("".join(f"{key}={value}\n" for key, value in kafka.properties.items()))
    users = [f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)]
    kafka.tool("kafka.tools.StorageTool", "format", f"--cluster-id={'s' * 21}A", "--config", settings, *users)
    return kafka
