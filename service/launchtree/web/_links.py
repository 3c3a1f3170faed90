"""Where a link leads: to an address relative to the page, so that any path prefix works, or into a saved file."""

from base64 import b64encode
from collections.abc import Collection
from hashlib import sha256
from urllib.parse import quote, urlencode

from launchtree.web._perfetto import trace_of_finding
from launchtree.web._views import VIEWS, Query
from launchtree.wire._findings import Finding


def anchor(kind: str, name: str) -> str:
    """An element's id for any name."""
    return f"{kind}-{sha256(name.encode(errors='replace')).hexdigest()[:12]}"


class Served:
    def __init__(self, view: str, query: Query) -> None:
        self._view = view
        self._query = query

    def to(self, kind: str, name: str, **more: str) -> str | None:
        return self.address(**{kind: name}, **more)

    def address(self, /, **query: str | None) -> str:
        encoded = _encoded(query)
        return f"?{encoded}" if encoded else "./"

    def changed(self, **query: str | None) -> str:
        return self.address(**{**self._query, **query})

    def json(self) -> str:
        if self._view == "finding":
            return f"v1/findings/{quote(self._query['finding'], safe='', errors='replace')}"
        return f"{VIEWS[self._view].route}?{_encoded({**self._query, 'view': None, 'page': None})}".rstrip("?")

    def perfetto(self, finding: Finding) -> str:
        return f"v1/findings/{quote(finding.id, safe='')}/perfetto"


class Saved:
    def __init__(self, present: Collection[tuple[str, str]]) -> None:
        self._present = present

    def to(self, kind: str, name: str, **more: str) -> str | None:
        return f"#{anchor(kind, name)}" if (kind, name) in self._present else None

    def perfetto(self, finding: Finding) -> str:
        return "data:application/json;base64," + b64encode(trace_of_finding(finding)).decode()


def _encoded(query: dict[str, str | None]) -> str:
    return urlencode({key: value for key, value in query.items() if value is not None}, errors="replace")
