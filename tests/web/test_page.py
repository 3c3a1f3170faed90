"""The page, in Chromium."""

import re

import pytest
from launchtree.core.views._overview import MAX_DETAILED
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from launchtree.producer.transport._replay import send_frames
from launchtree.simulation._faults import parse_fault
from launchtree.simulation._job import simulate
from launchtree.simulation._scenario import Scenario
from launchtree.web._page import saved_page
from launchtree.wire._endings import StackFrame
from tests.components import wait_until
from tests.core.making import collective, frame, ran
from tests.running import RECORDED, run_frames
from tests.serving import Service, launchtree
from tests.web.trace_format import read_trace

MARKUP = '<img src=x>"&amp;{{7*7}}</style></script>/训练?#'
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """It fails its test on an error in a script, or on anything that the content policy had to stop."""
    with browser.new_context(viewport={"width": 1100, "height": 500}) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        yield page
    assert errors == []


def running(job, fault, steps=14):
    """The frames of a job that has not ended."""
    return [f for f in simulate(Scenario(4, steps, (parse_fault(fault),), job=job)) if f.ended is None]


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_text("Download for Perfetto").click()
    return read_trace(download.value.path().read_bytes())


def test_a_report_is_one_file_that_leads_from_the_finding_to_its_tree_and_to_perfetto(page, tmp_path):
    file, requests = tmp_path / "report.html", []
    launchtree("report", RECORDED / "nccl-ddp-slow-input-rank2", "--html", file)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    assert requests == [file.as_uri()]
    expect(page.locator(".sentence")).to_contain_text("rank 2 was slower")
    expect(page.locator(".heat text.marked").first).to_have_text("▶ 2")
    for table, text in (("steps", "input fetch"), ("bandwidths", "MB/s"), ("operators", "aten::")):
        expect(page.locator(f"table.{table}")).to_contain_text(text)

    page.get_by_text("The collective across ranks").click()
    expect(page.locator(".culprit .state")).to_have_text("arrived last")
    expect(page.locator(".tree:visible")).to_have_text(
        re.compile("launch c10d::allreduce_.*communication.*1 device task", re.S)
    )
    slices, arrows = downloaded(page)
    tasks = [piece for piece in slices if piece["cat"] == "task"]
    assert (len(arrows), len({task["end"] for task in tasks})) == (4, 1)
    assert max(tasks, key=lambda task: task["begin"])["process"] == "rank 2 (culprit)"

    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_page_fills_by_itself_keeps_the_readers_place_and_says_when_the_service_is_gone(page):
    with Service() as service:
        assert "default-src 'none'" in page.goto(service.url).headers["content-security-policy"]
        expect(page.locator("#empty")).to_contain_text(f"--url {service.url}")
        send_frames(running("slow", "input:1"), url=service.url)
        expect(page.locator("h1")).to_have_text("1 open finding")
        page.get_by_text("The collective across ranks").click()
        page.locator(".rank summary").nth(3).click()
        assert len(downloaded(page)[1]) == 4
        heat = page.locator(".job", has_text="slow").locator(".heat")
        heat.evaluate("element => element.scrollIntoView()")
        top = heat.bounding_box()["y"]

        send_frames(running("odd", "mismatch:2:start=3"), url=service.url)
        expect(page.locator(".finding").first).to_contain_text("Mismatch")
        expect(page.locator(".tree:visible")).to_have_count(2)
        assert heat.bounding_box()["y"] == pytest.approx(top, abs=2)
        expect(page.locator("#unreachable")).to_be_hidden()
    expect(page.locator("#unreachable")).to_contain_text("cannot be reached")
    expect(heat).to_be_visible()


def test_a_hang_shows_who_waits_and_who_has_not_entered(page):
    engine, _ = run_frames(running("stuck", "hang:3:start=2"))
    page.set_content(saved_page(engine.overview(), 0).decode())
    expect(page.locator(".state")).to_have_text([re.compile(r"waiting for \d")] * 3 + ["not entered"])


def test_names_stay_text_and_far_times_stay_exact(page):
    def marked(event):
        fields = {"name", "group"} & set(event.__struct_fields__)
        return replace(event, **dict.fromkeys(fields, MARKUP))

    frames = [replace(f, node=MARKUP, events=[marked(e) for e in f.events]) for f in running(MARKUP, "host:1")]
    overview = run_frames(frames)[0].overview()
    overview.findings[0].opened_ns = 4_102_444_800 * 10**9 - 1
    page.set_content(saved_page(overview, 0).decode())
    for place in (".finding h3", ".facts b", ".collective > p", ".who", ".tree code", ".job h2", ".operators code"):
        expect(page.locator(place).first).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator(".finding")).to_contain_text("opened 2099-12-31 23:59:59 UTC")


def test_with_many_jobs_the_troubled_come_first_and_the_rest_are_a_click_away(page):
    with Service() as service:
        names = [*map(str, range(20)), MARKUP]
        send_frames([frame(0, [*collective(0, 1), ran(1, 9, 20)], job=name) for name in names], url=service.url)
        send_frames(running("slow", "device:1"), url=service.url)
        page.goto(service.url)
        expect(page.locator(".job")).to_have_count(MAX_DETAILED)
        expect(page.locator(".job h2").first).to_have_text("slow")
        page.get_by_role("link", name=MARKUP).click()
        expect(page.locator(".job h2")).to_have_text(MARKUP)
        page.goto(f"{service.url}/?finding={service.findings()[0]['id']}")
        expect(page.locator(".culprit .tree")).to_be_visible()
        page.goto(f"{service.url}/?finding=gone")
        expect(page.locator("h1")).to_have_text("Nothing by that name")
        assert service.status("/v1/findings/gone/perfetto") == 404


def test_every_replica_shows_the_finding_and_one_the_heat_map(page, kafka, prefix, tmp_path):
    where = ("--brokers", kafka.brokers, "--prefix", prefix)
    with Service(*where, "--partitions", 2) as first, Service(*where) as second:
        progress = {"topic": f"{prefix}.progress"}
        wait_until(
            lambda: all(len(s.samples("launchtree_consumer_lag_records", **progress)) == 1 for s in (first, second)), 60
        )
        launchtree("simulate", "--ranks", 4, "--steps", 14, "--fault", "input:1", *where)
        seen = []
        for replica in (first, second):
            wait_until(replica.findings, 60)
            page.goto(replica.url)
            page.get_by_text("The collective across ranks").click()
            expect(page.locator(".culprit .tree")).to_be_visible()
            seen.append((page.locator(".heat").count(), page.get_by_text("Another replica compares").count()))
    assert sorted(seen) == [(0, 1), (1, 0)]
    launchtree("report", *where, "--html", tmp_path / "past.html")
    page.goto((tmp_path / "past.html").as_uri())
    expect(page.locator(".sentence")).to_contain_text("rank 1 was slower")


def test_a_failure_shows_its_state_its_process_and_its_stack_as_text(page, tmp_path):
    frames = list(simulate(Scenario(4, 4, (parse_fault("exception:1"),))))
    for one in frames:
        if one.rank == 1:
            one.pod = MARKUP
            one.ending = one.ending and replace(one.ending, message=MARKUP, stack=(StackFrame(MARKUP, 7, "load"),))
    (file := tmp_path / "page.html").write_bytes(saved_page(run_frames(frames)[0].overview(), 0))
    page.goto(file.as_uri())
    expect(page.locator(".sentence")).to_contain_text(f"in load: {MARKUP}")
    expect(page.locator(".finding .facts")).to_contain_text(f"rank 1: pod {MARKUP}, pid 4100")
    expect(page.locator(".stack pre:visible")).to_have_text(f"{MARKUP}:7 in load")
    expect(page.locator(".job .facts")).to_contain_text("failed")
    assert page.locator("img").count() == 0
