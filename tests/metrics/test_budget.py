"""However many jobs there are, or were, each one's state and findings are exported."""

from itertools import accumulate

from msgspec.structs import replace
from prometheus_client import generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.parser import text_string_to_metric_families

from launchtree.core._limits import MAX_JOBS
from launchtree.core._stage1 import Stage1
from launchtree.core.measure._tallies import Tallies
from launchtree.metrics._catalogue import CATALOGUE
from launchtree.metrics._exposition import render
from launchtree.stream._embedded import Embedded
from launchtree.stream._settings import Settings
from tests.core.making import MS, blocking_job, frame


def served(**settings):
    return Embedded(Settings(**settings), detail=False)


def feed(engine, frames):
    for one in frames:
        engine.consume(one, {}, 0)


def job(name, late=0):
    return [replace(one, job=name) for one in blocking_job(lambda step, rank: late * (rank == 2), steps=40)]


def samples(engine):
    return [s for family in text_string_to_metric_families(render(engine.snapshot()).decode()) for s in family.samples]


def jobs_with(found, name):
    return {sample.labels["training_job"] for sample in found if sample.name == f"launchtree_{name}"}


def value(found, name):
    (sample,) = (sample for sample in found if sample.name == f"launchtree_{name}")
    return sample.value


def test_a_sweeps_ended_jobs_give_way_and_a_running_one_does_not():
    engine = served()
    feed(engine, job("long"))
    feed(engine, (frame(0, job=f"trial{n}", world_size=1, ended="exit") for n in range(MAX_JOBS + 50)))
    feed(engine, job("slow", 50 * MS))
    found = samples(engine)
    assert jobs_with(found, "finding_info") == {"slow"}
    assert jobs_with(found, "collectives_total") == {"long", "slow"}
    assert jobs_with(found, "frames_total") == {"long", "slow", *(f"trial{n}" for n in range(52, MAX_JOBS + 50))}
    assert value(found, "evicted_jobs_total") == 52


def test_ended_jobs_also_give_way_on_a_replica_that_has_only_their_sources():
    tallies = Tallies()
    stage = Stage1(tallies)
    for n in range(MAX_JOBS + 1):
        stage.consume(frame(0, job=f"trial{n}", ended="exit"), {}, 0)
    assert list(tallies.jobs) == [f"trial{n}" for n in range(1, MAX_JOBS + 1)]


def test_a_report_keeps_its_ended_jobs():
    engine = Embedded()
    feed(engine, (frame(0, job=f"trial{n}", world_size=1, ended="exit") for n in range(MAX_JOBS + 1)))
    assert {"trial0", "other"} <= engine.tallies.jobs.keys()


def test_an_open_finding_is_exported_when_running_jobs_have_all_the_room():
    engine = served()
    feed(engine, (frame(0, job=f"job{n}") for n in range(MAX_JOBS)))
    feed(engine, job("slow", 50 * MS))
    found = samples(engine)
    assert "slow" not in jobs_with(found, "frames_total")
    assert jobs_with(found, "finding_info") == {"slow"}
    assert len(jobs_with(found, "job_state")) == MAX_JOBS + 1


def test_past_the_budget_detail_goes_to_jobs_with_findings_and_then_to_the_oldest():
    names = [f"job{n}" for n in range(20)]

    def exported(**settings):
        engine = served(**settings)
        feed(engine, [*(one for name in names for one in job(name)), *job("slow", 50 * MS)])
        return samples(engine)

    whole, least = exported(), exported(max_series=0)
    assert (value(whole, "jobs_without_detail"), value(least, "jobs_without_detail")) == (0, 21)
    assert (jobs_with(least, "job_state"), jobs_with(least, "finding_info")) == ({*names, "slow"}, {"slow"})
    one_job, budget = (len(whole) - len(least)) / 21, (len(whole) + len(least)) // 2
    half = exported(max_series=budget)
    assert budget <= len(half) <= budget + one_job + 20
    detailed = 21 - int(value(half, "jobs_without_detail"))
    assert jobs_with(half, "collectives_total") == {"slow", *names[: detailed - 1]}


def test_the_text_is_what_prometheus_client_writes():
    engine = served()
    feed(engine, job('a"b\\c\nd{0}<e> 训练', 50 * MS))
    snapshot = engine.snapshot()

    class Reference:
        def collect(self):
            kinds = {"counter": CounterMetricFamily, "gauge": GaugeMetricFamily, "histogram": HistogramMetricFamily}
            for metric in CATALOGUE:
                family = kinds[metric.type](metric.name, metric.help, labels=metric.labels)
                for labels, each in snapshot.series[metric].items():
                    if metric.type == "histogram":
                        bounds = [*(repr(bound / metric.per_unit) for bound in each.bounds), "+Inf"]
                        buckets = list(zip(bounds, accumulate(each.counts), strict=True))
                        family.add_metric(labels, buckets, each.total / metric.per_unit)
                    else:
                        family.add_metric(labels, each / metric.per_unit)
                yield family

    expected = generate_latest(Reference())
    assert b"_bucket{" in expected
    assert render(snapshot)[: len(expected)] == expected
