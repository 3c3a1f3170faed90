"""TLS and SASL, under Kafka's own names.

No secret is kept here: each is read when a client is built. So a repr or a pickle cannot show one, and a new client
picks up a rotated file.
"""

import logging
import os
import ssl
from dataclasses import dataclass, fields
from typing import Any

from launchtree.broker._secrets import SettingError, read_secret

PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
_PASSWORD = "LAUNCHTREE_SASL_PASSWORD"
_KEY_PASSWORD = "LAUNCHTREE_SSL_KEY_PASSWORD"


def _variable(setting: str) -> str:
    return f"LAUNCHTREE_{setting.upper()}"


@dataclass(frozen=True)
class Security:
    security_protocol: str = "PLAINTEXT"
    sasl_mechanism: str = "PLAIN"
    sasl_username: str | None = None
    ssl_ca_file: str | None = None
    ssl_cert_file: str | None = None
    ssl_key_file: str | None = None

    @classmethod
    def from_environment(cls) -> "Security":
        return cls(**{field.name: value for field in fields(cls) if (value := os.environ.get(_variable(field.name)))})

    def client_options(self) -> dict[str, Any]:
        protocol = self._choice("security_protocol", PROTOCOLS)
        options: dict[str, Any] = {"security_protocol": protocol}
        if protocol.endswith("SSL"):
            options["ssl_context"] = self._tls()
        else:
            self._refuse("SSL or SASL_SSL", "ssl_ca_file", "ssl_cert_file", "ssl_key_file")
        if protocol.startswith("SASL"):
            options |= self._login()
        else:
            self._refuse("SASL_SSL or SASL_PLAINTEXT", "sasl_username")
            if self.sasl_mechanism.upper() == "OAUTHBEARER":
                self._refuse("SASL_SSL or SASL_PLAINTEXT", "sasl_mechanism")
        return options

    def _choice(self, setting: str, choices: tuple[str, ...]) -> str:
        value: str = getattr(self, setting).upper()
        if value not in choices:
            raise SettingError(f"{_variable(setting)} is {value!r}, not one of {', '.join(choices)}")
        return value

    def _refuse(self, protocols: str, *settings: str) -> None:
        """Whoever sets one of these believes the connection to be secured."""
        for setting in settings:
            if getattr(self, setting):
                raise SettingError(f"{_variable(setting)} needs LAUNCHTREE_SECURITY_PROTOCOL to be {protocols}")

    def _login(self) -> dict[str, Any]:
        logging.getLogger("aiokafka.conn").addFilter(_holds_no_login)
        mechanism = self._choice("sasl_mechanism", MECHANISMS)
        if mechanism == "OAUTHBEARER":
            from launchtree.broker._oauth import Token

            return {"sasl_mechanism": mechanism, "sasl_oauth_token_provider": Token()}
        password = read_secret(_PASSWORD)
        if not self.sasl_username or password is None:
            raise SettingError(f"SASL needs LAUNCHTREE_SASL_USERNAME, and {_PASSWORD} or {_PASSWORD}_FILE")
        return {"sasl_mechanism": mechanism, "sasl_plain_username": self.sasl_username, "sasl_plain_password": password}

    def _tls(self) -> ssl.SSLContext:
        for setting in ("ssl_ca_file", "ssl_cert_file", "ssl_key_file"):
            if path := getattr(self, setting):
                _check_readable(setting, path)
        try:
            context = ssl.create_default_context(cafile=self.ssl_ca_file)
        except ssl.SSLError:
            raise SettingError(f"{self.ssl_ca_file} (LAUNCHTREE_SSL_CA_FILE) holds no PEM certificate") from None
        if self.ssl_cert_file:
            try:
                # With no password at all, OpenSSL would ask for one on the job's terminal.
                context.load_cert_chain(self.ssl_cert_file, self.ssl_key_file, read_secret(_KEY_PASSWORD) or "")
            except (ssl.SSLError, ValueError) as error:
                cause = (
                    "the key belongs to another certificate"
                    if "MISMATCH" in str(error)
                    else f"one is not PEM, or {_KEY_PASSWORD} is missing or wrong"
                )
                key = self.ssl_key_file or "in it"
                raise SettingError(f"cannot use the certificate {self.ssl_cert_file} and key {key}: {cause}") from None
        elif self.ssl_key_file:
            raise SettingError("LAUNCHTREE_SSL_KEY_FILE needs LAUNCHTREE_SSL_CERT_FILE")
        return context


def _check_readable(setting: str, path: str) -> None:
    """The ssl module's errors do not name the file."""
    if "-----BEGIN" in path:
        raise SettingError(f"{_variable(setting)} takes a file's path, not its content")
    try:
        open(path, "rb").close()
    except OSError as error:
        raise SettingError(f"cannot read {path} ({_variable(setting)}): {error.strerror}") from None


def _holds_no_login(record: logging.LogRecord) -> bool:
    """At debug level aiokafka logs every request, also the one with the password."""
    return not any(type(argument).__name__.startswith("SaslAuthenticate") for argument in record.args or ())
