"""Why a client could not connect.

aiokafka says only "Unable to bootstrap", so we connect once more, by hand. A broker that is spoken to in the wrong
protocol just hangs up, as does a proxy whose broker is still starting. To tell them apart we ask the same address
again in the other protocol, without credentials. Only a clear answer makes a failure fatal.
"""

import asyncio
import os
import ssl
from contextlib import closing, suppress
from typing import Any, NamedTuple

from launchtree.broker._connection import Connection

_SECONDS = 4
_MAX_ADDRESSES = 8


class Cause(NamedTuple):
    text: str
    fatal: bool = False


_TOKEN_REFUSED = Cause("the token (LAUNCHTREE_SASL_TOKEN) is refused; it may have expired", True)


async def diagnose(connection: Connection, error: BaseException) -> Cause:
    """The cause behind `error`, with which a client of `connection` failed."""
    from aiokafka.conn import collect_hosts

    if isinstance(error, asyncio.TimeoutError):
        return Cause("no answer in time")
    options = connection.client_options()
    del options["connections_max_idle_ms"]  # A single connection does not take it.
    try:
        hosts = collect_hosts(options.pop("bootstrap_servers"), randomize=False)
    except ValueError:
        return Cause("that is not HOST:PORT, or several with commas between", fatal=True)
    advertised: set[tuple[str, int]] = set()
    cause = await _examine_all({(host, port) for host, port, _ in hosts}, options, advertised)
    if cause is None and (cause := await _examine_all(advertised, options, set())):
        addresses = ", ".join(f"{host}:{port}" for host, port in sorted(advertised)[:_MAX_ADDRESSES])
        return Cause(f"it sends clients on to {addresses} (advertised.listeners), and there: {cause.text}", cause.fatal)
    return cause or Cause(str(error) or type(error).__name__)


async def _examine_all(
    addresses: set[tuple[str, int]], options: dict[str, Any], advertised: set[tuple[str, int]]
) -> Cause | None:
    """The gravest cause, or None if any address works."""

    async def examine(host: str, port: int) -> Cause | None:
        try:
            advertised.update(await asyncio.wait_for(_Probe(host, port, options).brokers(), _SECONDS))
        except _Failed as failure:
            return failure.cause
        except asyncio.TimeoutError:
            return Cause("no answer in time")
        return None

    results = await asyncio.gather(*(examine(*address) for address in sorted(addresses)[:_MAX_ADDRESSES]))
    causes = [cause for cause in results if cause]
    return max(causes, key=lambda cause: cause.fatal) if causes and all(results) else None


class _Failed(Exception):
    def __init__(self, cause: Cause) -> None:
        self.cause = cause


class _Probe:
    def __init__(self, host: str, port: int, options: dict[str, Any]) -> None:
        self._host, self._port, self._options = host, port, options
        self._tls: ssl.SSLContext | None = options.get("ssl_context")

    async def brokers(self) -> list[tuple[str, int]]:
        """Do what a client does first, and return the addresses that the cluster gives."""
        from aiokafka.protocol.metadata import MetadataRequest

        if await self._refuses_token():
            raise _Failed(_TOKEN_REFUSED)
        try:
            metadata = await self._ask(MetadataRequest([]), self._options)
        except Exception as error:
            raise _Failed(await self._explain(error.__cause__ or error)) from None
        return [(host, port) for _, host, port, *_ in metadata.brokers]

    async def _explain(self, error: BaseException) -> Cause:
        from aiokafka import errors

        mechanism = self._options.get("sasl_mechanism")
        if isinstance(error, ssl.SSLCertVerificationError):
            cause = error.verify_message.rstrip(".")
            hint = "" if "mismatch" in cause or "expired" in cause else "; check LAUNCHTREE_SSL_CA_FILE"
            return Cause(f"the broker's certificate is not trusted: {cause}{hint}", True)
        if isinstance(error, errors.SaslAuthenticationFailed) and mechanism == "OAUTHBEARER":
            return _TOKEN_REFUSED
        if isinstance(error, errors.SaslAuthenticationFailed):
            user = self._options["sasl_plain_username"]
            return Cause(f"wrong user name or password for {user!r} with {mechanism}", True)
        if isinstance(error, errors.IllegalSaslStateError):
            return _wrong_protocol("does not use SASL")
        if isinstance(error, errors.UnsupportedSaslMechanismError):
            offered = ", ".join(await self._mechanisms(self._tls) or ())
            return Cause(f"the broker offers {offered}, not {mechanism}; check LAUNCHTREE_SASL_MECHANISM", True)
        if _is_alert(error) and any(word in str(error) for word in ("CERTIFICATE", "UNKNOWN_CA")):
            return Cause("the broker wants a client certificate that it trusts; check LAUNCHTREE_SSL_CERT_FILE", True)
        if isinstance(error, ssl.SSLError | ConnectionResetError | BrokenPipeError | EOFError | errors.KafkaError):
            return await self._explain_hang_up(error)
        if isinstance(error, OSError) and error.errno:
            return Cause(os.strerror(error.errno) if error.errno > 0 else str(error.strerror))
        return Cause(str(error) or type(error).__name__)

    async def _explain_hang_up(self, error: BaseException) -> Cause:
        if "sasl_mechanism" not in self._options and (offered := await self._mechanisms(self._tls)):
            return _wrong_protocol(f"wants a SASL login ({', '.join(offered)})")
        if self._tls and await self._mechanisms(None) is not None:
            return _wrong_protocol("does not use TLS")
        if not self._tls and await self._speaks_tls():
            return _wrong_protocol("wants TLS")
        if isinstance(error, ssl.SSLError) and _is_alert(error):
            return Cause(f"the broker refused the TLS handshake: {error.reason}", True)
        hint = ", or want a client certificate that it trusts" if self._tls else ""
        return Cause(f"the other end hung up; it may be starting, or not be Kafka{hint}")

    async def _refuses_token(self) -> bool:
        """The broker answers a bad token with a reason and a good one with nothing. aiokafka does not look."""
        from aiokafka.conn import OAuthAuthenticator, create_conn
        from aiokafka.protocol.admin import SaslAuthenticateRequest, SaslHandShakeRequest

        if (token := self._options.get("sasl_oauth_token_provider")) is None:
            return False
        with suppress(Exception), closing(await create_conn(self._host, self._port, **_no_login(self._tls))) as link:
            await link.send(SaslHandShakeRequest("OAUTHBEARER"))
            login, _ = await OAuthAuthenticator(sasl_oauth_token_provider=token).step(None)
            return bool((await link.send(SaslAuthenticateRequest(login))).sasl_auth_bytes)
        return False

    async def _mechanisms(self, tls: ssl.SSLContext | None) -> list[str] | None:
        """The SASL mechanisms on offer, or None if no Kafka answers this way."""
        from aiokafka.protocol.admin import SaslHandShakeRequest

        try:
            return sorted((await self._ask(SaslHandShakeRequest("PLAIN"), _no_login(tls))).enabled_mechanisms)
        except Exception:
            return None

    async def _speaks_tls(self) -> bool:
        """With no authority to trust, the handshake ends at the other side's certificate, if it has one."""
        try:
            _, writer = await asyncio.open_connection(
                self._host, self._port, ssl=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            )
        except OSError as error:
            return isinstance(error, ssl.SSLCertVerificationError)
        writer.close()
        return True

    async def _ask(self, request: Any, options: dict[str, Any]) -> Any:
        from aiokafka.conn import create_conn

        link = await create_conn(self._host, self._port, **options)
        try:
            return await link.send(request)
        finally:
            link.close()


def _no_login(tls: ssl.SSLContext | None) -> dict[str, Any]:
    return {"security_protocol": "SSL" if tls else "PLAINTEXT", "ssl_context": tls}


def _is_alert(error: BaseException) -> bool:
    return isinstance(error, ssl.SSLError) and "_ALERT_" in str(error) and "INTERNAL_ERROR" not in str(error)


def _wrong_protocol(what: str) -> Cause:
    return Cause(f"this port {what}; check LAUNCHTREE_SECURITY_PROTOCOL", fatal=True)
