"""Renders a snapshot in Prometheus' text format.

prometheus-client makes an object of each sample, and checks and escapes each of its labels. With 100,000 series that
takes seconds of the core on which both stages run, so our own series are written straight out, as it would write them.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.utils import floatToGoString

from launchtree.metrics._catalogue import CATALOGUE, Metric
from launchtree.metrics._snapshot import Buckets, Snapshot

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})
_number: Callable[[float], str] = lru_cache(4096)(floatToGoString)


def render(snapshot: Snapshot) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    ours = "".join(line for metric in CATALOGUE for line in _lines(metric, snapshot.series[metric]))
    return ours.encode() + generate_latest(registry)


def _lines(metric: Metric, series: dict[tuple[str, ...], float | Buckets]) -> Iterator[str]:
    name, per_unit = metric.name, metric.per_unit
    yield f"# HELP {name} {metric.help}\n# TYPE {name} {metric.type}\n"
    pairs = sorted(f'{label}="{{{index}}}"' for index, label in enumerate(metric.labels))
    labelled = ("{{" + ",".join(pairs) + "}}" if pairs else "").format
    before_le = "".join(f"{pair}," for pair in pairs if pair < "le").format
    after_le = "".join(f",{pair}" for pair in pairs if pair > "le").format
    for labels, value in series.items():
        texts = [label.translate(_ESCAPES) for label in labels]
        if not isinstance(value, Buckets):
            yield f"{name}{labelled(*texts)} {_number(value / per_unit)}\n"
            continue
        head, tail = f'{name}_bucket{{{before_le(*texts)}le="', f'"{after_le(*texts)}}} '
        for bound, count in zip(_bounds(value.bounds, per_unit), accumulate(value.counts), strict=True):
            yield f"{head}{bound}{tail}{_number(count)}\n"
        yield f"{name}_count{labelled(*texts)} {_number(sum(value.counts))}\n"
        yield f"{name}_sum{labelled(*texts)} {_number(value.total / per_unit)}\n"


@lru_cache(64)
def _bounds(bounds: tuple[int, ...], per_unit: int) -> list[str]:
    return [*(repr(bound / per_unit) for bound in bounds), "+Inf"]
