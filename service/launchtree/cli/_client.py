"""Asks a running service over HTTP."""

import http.client
import urllib.error
import urllib.request
from collections import defaultdict

import click

from launchtree.broker._secrets import SettingError, http_token

Samples = defaultdict[str, list[tuple[dict[str, str], float]]]


class NoSuchRoute(click.ClickException):
    pass


def shown(url: str) -> str:
    """Without any credentials in it."""
    return url.rpartition("@")[2]


def get(url: str, path: str) -> bytes:
    try:
        if not url.startswith(("http://", "https://")) or "@" in url:
            raise ValueError("a URL has the form http://HOST:PORT")
        request = urllib.request.Request(url.rstrip("/") + path)
        if token := http_token():
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10) as reply:
            body: bytes = reply.read()
            return body
    except urllib.error.HTTPError as error:
        cause = f"HTTP {error.code} for {path}: {error.read(300).decode(errors='replace').strip() or error.reason}"
        if error.code == 404:
            raise NoSuchRoute(f"cannot ask {shown(url)}: {cause}") from None
    except (OSError, ValueError, SettingError, http.client.HTTPException) as error:
        reason = getattr(error, "reason", error)
        cause = str(getattr(reason, "strerror", None) or reason)
    raise click.ClickException(f"cannot ask {shown(url)}: {cause}")


def samples(url: str) -> Samples:
    """The service's metrics by name, without the prefix."""
    from prometheus_client.parser import text_string_to_metric_families

    found: Samples = defaultdict(list)
    try:
        for family in text_string_to_metric_families(get(url, "/metrics").decode()):
            for sample in family.samples:
                found[sample.name.removeprefix("launchtree_")].append((sample.labels, sample.value))
    except ValueError:
        found.clear()
    if not found["cache_entries"]:
        raise click.ClickException(f"{shown(url)} is not a launchtree service")
    return found


def total(found: Samples, name: str, **labels: str) -> int | None:
    values = [value for has, value in found[name] if labels.items() <= has.items()]
    return int(sum(values)) if values else None
