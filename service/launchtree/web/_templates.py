"""What the templates can use. They escape every value, and show a character that would steer other text."""

import re
from base64 import b64encode
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import escape

from launchtree.core._words import duration, elapsed, hour_count, rank_list, size, whereabouts
from launchtree.core.compare._table import PARTS
from launchtree.core.detect._kinds import detector_of
from launchtree.core.views._comparison import sentence_of
from launchtree.core.views._listing import Brief, is_notable
from launchtree.core.views._nodes import SUSPECT_JOBS, against_nodes, hours_of
from launchtree.web._dates import date
from launchtree.web._headline import counted, tone_of
from launchtree.web._heat_map import STEPS, heat_map
from launchtree.web._links import anchor
from launchtree.web._stack_marks import stack_marks
from launchtree.web._step_chart import STACKED, step_chart
from launchtree.web._timeline import timeline
from launchtree.web._views import ALL_ATTEMPTS
from launchtree.wire._findings import Finding

_INLINE = {
    name: (files(__package__) / "templates" / name).read_text("utf-8") for name in ("page.css", "served.js", "saved.js")
}
_STEERING = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
_PAINTED = (*PARTS, "setup", "hang", "restart", "unmeasured", "checkpoint", "evaluation", "compile")


def _hash(name: str) -> str:
    return f"'sha256-{b64encode(sha256(_INLINE[name].encode()).digest()).decode()}'"


POLICY = (
    f"default-src 'none'; style-src {_hash('page.css')}; script-src {_hash('served.js')} {_hash('saved.js')}; "
    "img-src data:; connect-src 'self'; base-uri 'none'; form-action 'self'"
)


def render(template: str, **values: object) -> bytes:
    return _environment().get_template(template).render(**values).encode(errors="replace")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        heat_map=heat_map,
        heat_steps=STEPS,
        step_chart=step_chart,
        stacked=STACKED,
        timeline=timeline,
        stack_marks=stack_marks,
        advice=lambda finding: detector_of(finding).advice_for(finding),
        against_nodes=against_nodes,
        sentence_of=sentence_of,
        is_notable=is_notable,
        tone_of=tone_of,
        anchor=anchor,
        suspect_jobs=SUSPECT_JOBS,
        all_attempts=ALL_ATTEMPTS,
        inline=_INLINE,
        policy=POLICY,
    )
    environment.filters.update(
        duration=duration,
        elapsed=elapsed,
        hours=hour_count,
        node_hours=hours_of,
        size=size,
        rank_list=rank_list,
        whereabouts=whereabouts,
        counted=counted,
        number="{:,}".format,
        place="{:.2%}".format,
        percent=lambda share: f"{100 * share:.0f} %",
        date=date,
        words=lambda name: name.replace("_", " "),
        paint=lambda part: f"part-{part if part in _PAINTED else 'phase'}",
        in_order=_in_order,
        exact=escape,
        without=_without,
    )
    return environment


def _shown(value: object) -> object:
    """What is markup already has been through here, or is the value of a form, which has to stay as it is."""
    return _STEERING.sub(lambda found: ascii(found[0])[1:-1], value) if type(value) is str else value


def _without(findings: Iterable[Finding], shown: Iterable[Finding | Brief]) -> list[Finding]:
    ids = {each.id for each in shown}
    return [finding for finding in findings if finding.id not in ids]


def _in_order(time_ns: dict[str, int]) -> list[tuple[str, int]]:
    """The parts that are not empty: those of a step, and then the longest first."""
    others = sorted(time_ns.keys() - set(STACKED), key=lambda part: (-time_ns[part], part))
    return [(part, time_ns[part]) for part in (*STACKED, *others) if time_ns.get(part, 0) > 0]
