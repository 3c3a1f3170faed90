"""The page with several replicas on real Kafka, behind a real reverse proxy."""

import json

from playwright.sync_api import expect

from tests.components import wait_until
from tests.components.nginx import Proxy
from tests.serving import Service, launchtree

JOBS = {"a": "input:1", "b": "signal:1:restart=5", "c": "device:2", "d": "cancel"}


def settled(replica):
    """What it says of all jobs, without what still moves after their end."""
    lives = [replica.json(f"/v1/job?job={line['job']}") for line in replica.json("/v1/overview?sort=job")]
    return [
        (life["attempts"], life["heat"] and life["heat"]["rows"], life["figures"], [f["id"] for f in life["findings"]])
        for life in lives
    ]


def test_any_replica_shows_any_job_also_behind_a_prefix_and_after_all_have_gone(page, kafka, prefix, nginx, tmp_path):
    where = ("--brokers", kafka.brokers, "--prefix", prefix)
    with Service(*where, "--partitions", 2) as first, Service(*where) as second:
        replicas, progress = (first, second), {"topic": f"{prefix}.progress"}
        wait_until(
            lambda: all(len(s.samples("launchtree_consumer_lag_records", **progress)) == 1 for s in replicas), 60
        )
        for job, fault in JOBS.items():
            launchtree("simulate", "--ranks", 4, "--steps", 14, "--job", job, "--fault", fault, *where)
        states = ["finished", "failed", "finished", "finished", "cancelled"]
        wait_until(lambda: all([row["state"] for row in s.json("/v1/jobs")] == states for s in replicas), 60)
        assert all(0 < s.total("launchtree_job_state") < len(JOBS) for s in replicas), "each compares some of the jobs"

        def counted(job):
            return sum(s.total("launchtree_trees_total", training_job=job) for s in replicas)

        wait_until(lambda: [each[2] and each[2]["trees"] for each in settled(first)] == list(map(counted, JOBS)), 60)
        wait_until(lambda: settled(first) == settled(second))
        assert [s.total("launchtree_node_jobs_hit", node="node-0") for s in replicas] == [3, 3]

        with Proxy(nginx, tmp_path, "/tools/launchtree/", [s.address for s in replicas]) as proxy:
            replies = []
            page.on("response", lambda reply: replies.append((reply.status, reply.url.startswith(proxy.url))))
            page.goto(proxy.url)
            page.get_by_role("searchbox").fill("straggler")
            page.keyboard.press("Enter")
            page.get_by_role("link", name="a", exact=True).click()
            for _ in replicas:
                expect(page.locator(".heat text.marked").first).to_have_text("▶ 1")
                expect(page.locator(".chart .part-work")).to_be_visible()
                page.reload()
            page.locator(".permalink").click()
            with page.expect_download() as download:
                page.get_by_text("Download for Perfetto").click()
            assert json.loads(download.value.path().read_text())["traceEvents"]
            updated = page.locator("header time").inner_text()
            expect(page.locator("header time")).not_to_have_text(updated)
            for link in ("node-0", "Nodes", "Compare", "Jobs", "b", "against 1", "JSON"):
                page.get_by_role("link", name=link, exact=True).first.click()
                page.wait_for_load_state()
            assert json.loads(page.locator("pre").inner_text())["b"]["state"] == "finished"
            assert {reply for reply in replies if reply[1]} == {(200, True)}

        status = launchtree("status", "--url", second.url).stdout
        assert "node-0 (suspect)" in status and status.count("cancelled") == 1
        before, jobs, nodes = settled(first), first.json("/v1/jobs"), first.json("/v1/nodes")
        assert [s.stop() for s in replicas] == [0, 0]

    report = json.loads(launchtree("report", *where, "--json", "--html", tmp_path / "past.html").stdout)
    assert [{key: row[key] for key in jobs[0]} for row in report["jobs"]] == jobs
    assert [node | {"last_ns": 0} for node in report["nodes"]] == [node | {"last_ns": 0} for node in nodes]
    page.goto((tmp_path / "past.html").as_uri())
    expect(page.locator(".heat")).to_have_count(len(JOBS))
    with Service(*where) as later:
        wait_until(lambda: settled(later) == before)
