"""The page, in Chromium."""

import json
import re
from urllib.parse import quote

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from launchtree.core._words import duration, elapsed
from launchtree.producer.transport._replay import send_frames
from launchtree.simulation._faults import parse_fault
from launchtree.simulation._job import simulate
from launchtree.simulation._scenario import Checkpoints, Restart, Scenario
from launchtree.web._page import ROWS_PER_PAGE, saved_page
from launchtree.wire._encoding import encode_readable
from launchtree.wire._endings import StackFrame
from tests.components import wait_until
from tests.core.making import collective, frame, ran
from tests.running import RECORDED, run_frames
from tests.serving import Service, launchtree
from tests.web.trace_format import read_trace

MARKUP = '<img src=x>"&amp;{{7*7}}</style></script>/训练?#'
SLOW = RECORDED / "nccl-ddp-slow-input-rank2"


def whole(job, *faults, steps=14, **options):
    return list(simulate(Scenario(4, steps, tuple(map(parse_fault, faults)), job=job, **options)))


def running(job, *faults, **options):
    """The frames of a job that has not ended."""
    return [frame for frame in whole(job, *faults, **options) if frame.ended is None]


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_text("Download for Perfetto").click()
    return read_trace(download.value.path().read_bytes())


def cells(page, table):
    rows = page.locator(f"table.{table} tbody tr:not(.below):visible")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))")


def names(page):
    return page.locator(".jobs .name bdi:visible")


@pytest.fixture(scope="module")
def cluster():
    """Three jobs meet trouble on node-0. Its ranks take so long to count as silent that the running ones stay so."""
    with Service("--hang-seconds", 3000, "--phase-seconds", 3000, "--start-seconds", 3000) as service:
        stuck = running("stuck", "hang:3:start=3", tail_seconds=3100, frame_seconds=7)
        restarted = whole(
            "restarted", "device:1:start=20", steps=40, restart=Restart(20), checkpoints=Checkpoints(12, 3)
        )
        fine = [replace(one, node="node-1") for one in running("fine")]
        for frames in (stuck, restarted, fine, whole("dead", "signal:2")):
            send_frames(frames, url=service.url)
        launchtree("replay", SLOW, "--job", "recorded", "--url", service.url)
        wait_until(lambda: service.findings(kind="failure", job="dead"))
        yield service


def test_a_report_is_one_file_that_leads_from_the_finding_to_its_tree_and_to_perfetto(page, tmp_path):
    file, requests = tmp_path / "report.html", []
    launchtree("report", SLOW, "--html", file)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    assert requests == [file.as_uri()]
    expect(page.locator(".sentence")).to_contain_text("rank 2 was slower")
    expect(page.locator(".standing")).to_have_text(re.compile("UTC, closed with its attempt\\s*$"))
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


def test_a_report_of_several_jobs_is_searched_and_sorted_with_no_server(page, tmp_path):
    frames = whole("b", "signal:1:restart=5") + whole("a") + whole("c", "input:1")
    (tmp_path / "all.jsonl").write_bytes(b"\n".join(map(encode_readable, frames)))
    launchtree("report", tmp_path / "all.jsonl", "--html", tmp_path / "all.html")
    page.goto((tmp_path / "all.html").as_uri())
    expect(names(page)).to_have_text(["c", "b", "a"])
    page.get_by_role("link", name="Job", exact=True).click()
    expect(names(page)).to_have_text(["a", "b", "c"])
    page.get_by_role("link", name="Step", exact=True).click()
    expect(names(page).first).to_have_text("c")
    page.get_by_role("searchbox").fill("Straggler")
    expect(names(page)).to_have_text(["c"])
    names(page).click()
    expect(page.locator(":target h1")).to_contain_text("c finished")
    assert cells(page, "nodes")[0][:2] == ["node-0", "2 of 3"]
    targets = page.locator("a[href^='#']").evaluate_all("links => links.map(link => link.getAttribute('href'))")
    assert {page.locator(target).count() for target in targets} == {1}


def test_the_jobs_come_worst_first_and_a_search_or_an_order_is_an_address(page, cluster):
    page.goto(cluster.url)
    expect(page.locator("h1")).to_have_text("2 open findings, 2 critical")
    expect(names(page)).to_have_text([re.compile("stuck|dead")] * 2 + [re.compile("restarted|recorded")] * 2 + ["fine"])
    page.get_by_role("searchbox").fill("finished")
    page.keyboard.press("Enter")
    expect(names(page)).to_have_count(2)
    page.get_by_role("link", name="Goodput").click()
    expect(names(page)).to_have_text(["recorded", "restarted"])
    page.goto(page.url)
    page.get_by_role("link", name="Goodput").click()
    expect(names(page)).to_have_text(["restarted", "recorded"])
    page.get_by_role("link", name="JSON").click()
    assert [line["job"] for line in json.loads(page.locator("pre").inner_text())] == ["restarted", "recorded"]


def test_a_replayed_recordings_figures_are_those_of_its_report(page, cluster):
    report = json.loads(launchtree("report", SLOW, "--job", "recorded", "--json").stdout)
    (job,), (finding,), life = report["jobs"], report["findings"], cluster.json("/v1/job?job=recorded")
    (row,) = cluster.json("/v1/jobs?job=recorded")
    assert row | {"attempt": job["attempt"]} == {key: job[key] for key in row}
    assert (life["time_ns"], life["figures"]["trees"]) == (job["time_ns"], job["trees"])
    assert life["losses"][0]["lost_ns"] == finding["lost_ns"]
    page.goto(f"{cluster.url}/?job=recorded")
    shown = {part: time for part, _, time, _ in cells(page, "time")}
    assert shown == {part: elapsed(time_ns) for part, time_ns in job["time_ns"].items() if time_ns}
    assert cells(page, "losses")[0][::2] == ["straggler (input)", duration(finding["lost_ns"])]
    expect(page.locator("#facts")).to_contain_text(f"goodput {100 * job['goodput']:.0f} %")
    expect(page.locator(".sentence")).to_have_text(finding["summary"])
    for label in page.locator(":is(.steps, .bandwidths) td:first-child").all():
        assert label.evaluate("cell => cell.clientWidth > 60 && cell.scrollWidth <= cell.clientWidth")


def test_a_job_shows_each_attempt_with_its_phases_and_findings_and_compares_them(page, cluster):
    page.goto(f"{cluster.url}/?job=restarted")
    assert [row[1] for row in cells(page, "attempts")] == ["failed", "finished"]
    first, second = (span.bounding_box() for span in page.locator(".spans rect").all())
    mark = page.locator(".marks rect", has_text="Straggler").bounding_box()
    assert first["x"] + first["width"] < second["x"] <= mark["x"] + 1
    expect(page.locator(".pauses .part-checkpoint")).to_have_count(3)
    expect(page.locator(".heat text.marked").first).to_have_text("▶ 1")
    page.get_by_role("link", name="1", exact=True).click()
    expect(page.get_by_role("heading", name="Who makes the others wait")).to_contain_text("in attempt 1")
    expect(page.locator(".heat .hot3, .heat .hot4")).to_have_count(0)

    page.get_by_role("link", name="against 1").click()
    expect(page.locator(".sentence")).to_have_text(
        re.compile(r"B's step is [23]\d\.\d % longer than A's, most of all in wait")
    )
    assert [row[0] for row in cells(page, "compared")] == ["work", "transfer", "input", "gc", "wait"]
    page.locator("[name=b]").fill("fine")
    page.get_by_role("button").click()
    expect(page.locator(".side")).to_contain_text(["failed", "fine"])


def test_a_finding_has_its_link_state_advice_process_stacks_and_dated_evidence(page, cluster):
    page.goto(cluster.url)
    page.get_by_role("link", name="Hang (not entered)").click()
    (hang,) = cluster.findings(kind="hang")
    assert page.url == f"{cluster.url}/?finding={hang['id']}"
    assert cluster.json(f"/v1/findings/{hang['id']}")["stacks"] == hang["stacks"]
    for place, text in (
        (".finding .badge", "open"),
        (".permalink", hang["id"]),
        (".advice", "stack"),
        (".finding .facts", "rank 3: pid 4300, device 3"),
        (".collective > p.quiet", "UTC, when the finding opened"),
        ("#showing", "1 other finding is open"),
    ):
        expect(page.locator(place)).to_contain_text(text)
    expect(page.locator("mark.differing:visible")).to_have_text(["train.py:61 in main", "train.py:88 in main"])
    expect(page.locator(".state")).to_have_text([re.compile(r"waiting for \d")] * 3 + ["not entered"])

    page.goto(f"{cluster.url}/?finding={cluster.findings(job='recorded')[0]['id']}")
    expect(page.locator(".finding .badge")).to_have_text("ended · warning")
    assert len(downloaded(page)[1]) == 4


def test_the_node_that_three_jobs_met_trouble_on_stands_out_and_leads_to_their_findings(page, cluster):
    page.goto(cluster.url)
    page.get_by_role("link", name="Nodes").click()
    expect(page.locator("h1")).to_have_text("1 suspect of 2 nodes")
    assert [row[:2] for row in cells(page, "nodes")] == [["node-0 suspect", "3 of 3"], ["node-1", "0 of 1"]]
    page.get_by_role("link", name="node-0").click()
    assert {row[1] for row in cells(page, "findings")} == {"stuck", "dead", "restarted"}
    assert {"1", "2", "3"} <= {row[0] for row in cells(page, "devices")}


@pytest.mark.parametrize(
    ("address", "heading"),
    [
        ("job=fine", "fine running"),
        ("job=fien", "Nothing by that name"),
        ("job=fine&attempt=other", "Nothing by that name"),
        ("finding=gone", "Nothing by that name"),
        ("node=gone", "Nothing by that name"),
        ("view=compare&a=stuck", "Compare"),
        ("view=nodes&self=1&days=x", "This address is not understood"),
        ("sort=colour", "This address is not understood"),
        ("view=nodes&days=nan", "This address is not understood"),
    ],
)
def test_a_view_of_something_else_is_no_all_clear(page, cluster, address, heading):
    page.goto(f"{cluster.url}/?{address}")
    expect(page.locator("h1")).to_have_text(heading)
    expect(page.locator("#showing")).to_contain_text("2 other findings are open")
    expect(page.locator("h1.fine")).to_have_count(0)


def test_the_json_says_what_is_wrong_with_an_address(cluster):
    paths = ("findings/gone", "findings/gone/perfetto", "job?job=x", "node?node=x", "job", "comparison?a=fine")
    assert [cluster.status(f"/v1/{path}") for path in paths] == [404] * 4 + [400] * 2
    assert cluster.status("/?self=1") == 200


def test_every_view_fits_a_phone_and_has_a_dark_form(page, cluster):
    page.set_viewport_size({"width": 360, "height": 700})
    finding, backgrounds = cluster.findings(kind="hang")[0]["id"], set()
    for address in (
        "",
        "job=restarted",
        f"finding={finding}",
        "view=nodes",
        "node=node-0",
        "view=compare&a=fine&b=restarted",
    ):
        page.goto(f"{cluster.url}/?{address}")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_the_page_fills_by_itself_keeps_the_readers_place_and_says_when_the_service_is_gone(page):
    with Service() as service:
        assert "default-src 'none'" in page.goto(service.url).headers["content-security-policy"]
        expect(page.locator("#empty")).to_contain_text(f"--url {service.url}")
        send_frames(running("slow", "input:1"), url=service.url)
        expect(page.locator("h1")).to_have_text("1 open finding")
        page.get_by_role("searchbox").fill("half typed")
        send_frames(running("odd", "mismatch:2:start=3"), url=service.url)
        expect(names(page)).to_have_text(["odd", "slow"])
        expect(page.get_by_role("searchbox")).to_have_value("half typed")
        expect(page.get_by_role("searchbox")).to_be_focused()

        page.get_by_role("link", name="slow", exact=True).click()
        page.get_by_text("The collective across ranks").click()
        page.locator(".rank summary").nth(3).click()
        page.locator(".heat").evaluate("element => element.scrollIntoView()")
        top, updated = page.locator(".heat").bounding_box()["y"], page.locator("header time").inner_text()
        expect(page.locator("header time")).not_to_have_text(updated)
        expect(page.locator(".tree:visible")).to_have_count(2)
        assert page.locator(".heat").bounding_box()["y"] == pytest.approx(top, abs=2)
        expect(page.locator("#unreachable")).to_be_hidden()
    expect(page.locator("#unreachable")).to_contain_text("cannot be reached")
    expect(page.locator(".heat")).to_be_visible()


def test_a_job_that_died_without_a_word_is_under_no_green_heading_and_outlasts_its_series(page):
    with Service("--hang-seconds", 1, "--series-expiry-seconds", 1, "--source-timeout-seconds", 1) as service:
        send_frames(running("gone"), url=service.url)
        page.goto(service.url)
        expect(page.locator("h1.warning")).to_have_text("No open findings, but 1 job ended in trouble in the last day")
        calls = service.json("/v1/job?job=gone")["figures"]["trees"]
        names(page).click()
        expect(page.locator("h1")).to_have_text("gone lost")
        expect(page.locator("#facts")).to_contain_text(f"{calls} collective calls")
        expect(page.locator(".heat")).to_be_visible()
        assert calls > 0


def test_the_page_refreshes_after_a_login_and_asks_for_the_token_once_that_is_refused(page):
    with Service(LAUNCHTREE_HTTP_TOKEN="secret") as service:
        page.goto(f"http://anyone:secret@{service.address}/")
        page.goto(service.url)
        expect(page.locator("header time")).not_to_have_text(page.locator("header time").inner_text())
    with Service(address=service.address, LAUNCHTREE_HTTP_TOKEN="other"):
        expect(page.locator("#unreachable")).to_contain_text("asks for its token")
        page.set_extra_http_headers({"Authorization": "Bearer other"})
        page.get_by_role("link", name="Enter the token").click()
        expect(page.locator("#unreachable")).to_be_hidden()


def test_many_jobs_come_in_pages_and_any_name_is_a_click_away(page):
    with Service() as service:
        jobs = [*map(str, range(ROWS_PER_PAGE + 20)), MARKUP]
        send_frames([frame(0, [*collective(0, 1), ran(1, 9, 20)], job=name) for name in jobs], url=service.url)
        wait_until(lambda: len(service.json("/v1/overview")) == len(jobs))
        page.goto(f"{service.url}/?sort=job")
        expect(names(page)).to_have_count(ROWS_PER_PAGE)
        page.get_by_role("link", name="Next").click()
        expect(names(page)).to_have_count(21)
        page.get_by_role("link", name=MARKUP).click()
        expect(page.locator("h1 bdi")).to_have_text(MARKUP)
        page.get_by_role("link", name="compare", exact=True).click()
        expect(page.locator("[name=a]")).to_have_value(MARKUP)


def test_a_name_that_would_reverse_the_text_around_it_stays_text(page):
    name = "abc\u202edef"
    with Service() as service:
        send_frames([replace(one, node=name) for one in running(name, "input:1")], url=service.url)
        finding, quoted = service.findings()[0]["id"], quote(name)
        for address in ("", f"job={quoted}", f"finding={finding}", f"node={quoted}", f"job={quoted}x", "view=nodes"):
            page.goto(f"{service.url}/?{address}")
            text = page.title() + page.locator("main").text_content()
            assert ("\u202e" in text, "abc\\u202edef" in text) == (False, True), address
        page.goto(f"{service.url}/?view=compare&a={quoted}&b={quoted}")
        page.get_by_role("button").click()
        expect(page.locator(".sentence")).to_contain_text("0.0 %")


def test_names_stay_text_and_far_times_stay_exact(page):
    def marked(event):
        fields = {"name", "group"} & set(event.__struct_fields__)
        return replace(event, **dict.fromkeys(fields, MARKUP))

    frames = [replace(f, node=MARKUP, events=[marked(e) for e in f.events]) for f in running(MARKUP, "host:1")]
    cluster = run_frames(frames)[0].cluster()
    cluster.recent[0].opened_ns = 4_102_444_800 * 10**9 - 1
    page.set_content(saved_page(cluster).decode())
    for place in (".finding h3", ".facts b a", ".collective > p", ".who", ".tree code", ".chapter", ".operators code"):
        expect(page.locator(place).first).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator(".finding")).to_contain_text("opened 2099-12-31 23:59:59 UTC")


def test_a_failure_shows_its_state_its_process_and_its_stack_as_text(page):
    frames = whole("job", "exception:1", steps=4)
    for one in frames:
        if one.rank == 1:
            one.pod = MARKUP
            one.ending = one.ending and replace(one.ending, message=MARKUP, stack=(StackFrame(MARKUP, 7, "load"),))
    page.set_content(saved_page(run_frames(frames)[0].cluster()).decode())
    expect(page.locator(".sentence")).to_contain_text(f"in load: {MARKUP}")
    expect(page.locator(".finding .facts")).to_contain_text(f"rank 1: pod {MARKUP}, pid 4100")
    expect(page.locator(".stack mark:visible")).to_have_text(f"{MARKUP}:7 in load")
    expect(page.locator(".chapter")).to_have_text("job failed")
    assert page.locator("img").count() == 0
