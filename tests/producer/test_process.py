"""Whole processes: their exit, their children, and what importing us brings along."""

import os
import subprocess
import sys
from textwrap import dedent

import pytest


@pytest.fixture
def run(tmp_path, receiver):
    def run(script, **env):
        path = tmp_path / "train.py"
        path.write_text("import multiprocessing, os, sys\nfrom launchtree import Publisher\n" + dedent(script))
        env = {**os.environ, "LAUNCHTREE_URL": receiver.url, **env}
        return subprocess.run([sys.executable, path], env=env, capture_output=True, text=True, timeout=60)

    return run


def stories(receiver):
    """Per source: the names that it published, and each `ended` that it sent."""
    sources = {}
    for frame in receiver.frames:
        names, ends = sources.setdefault(frame.source, ([], []))
        names += [event.name for event in frame.events]
        ends += [frame.ended] if frame.ended else []
    return sorted(sources.values())


def test_importing_loads_none_of_the_heavy_libraries(run):
    done = run("import launchtree.producer; print(*sys.modules)")
    assert "launchtree.producer" in done.stdout.split()
    assert not {"aiohttp", "aiokafka", "prometheus_client", "click", "numpy", "rich", "torch"} & set(
        done.stdout.split()
    )


def test_its_threads_import_nothing_whose_lock_a_forked_child_could_inherit(run, receiver):
    done = run("""
        before, publisher = set(sys.modules), Publisher()
        publisher.launch(1, 2, "l")
        publisher.flush(30)
        print(*set(sys.modules) - before)
    """)
    assert (done.stdout.split(), stories(receiver)[0][0]) == ([], ["l"])


@pytest.mark.parametrize(("ending", "ended"), [("pass", "exit"), ("sys.exit()", "exit"), ("1 / 0", "error")])
def test_exit_flushes_and_says_why(run, receiver, ending, ended):
    run(f"Publisher(exit_timeout=30).launch(1, 2, 'l'); {ending}", LAUNCHTREE_JOB="named", RANK="2")
    assert stories(receiver) == [(["l"], [ended])]
    assert (receiver.frames[0].job, receiver.frames[0].rank) == ("named", 2)


@pytest.mark.parametrize("address", ["refusing_address", "mute_address"])
def test_exit_is_clean_and_bounded_with_the_broker_away(run, request, address):
    brokers = request.getfixturevalue(address)
    done = run("Publisher(exit_timeout=1).launch(1, 2, 'l')", LAUNCHTREE_BROKERS=brokers)
    assert done.returncode == 0
    assert done.stderr in ("", f"launchtree: the last frames did not reach Kafka at {brokers} in time\n")


def test_a_forked_child_that_publishes_nothing_is_never_seen(run, receiver):
    done = run("""
        with Publisher(exit_timeout=30) as publisher:
            publisher.launch(1, 2, "parent")
            if os.fork() == 0:
                with publisher.phase("loading"):
                    publisher.flush()
                sys.exit()
            os.wait()
            publisher.launch(3, 4, "again")
    """)
    assert done.returncode == 0
    assert stories(receiver) == [(["parent", "again"], ["closed"])]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_are_sources_only_if_they_publish_and_then_they_flush(run, receiver, method):
    done = run(f"""
        publisher = Publisher(exit_timeout=30)

        def work(passed, name):
            if name:
                (passed or publisher).launch(1, 2, name)

        if __name__ == "__main__":
            publisher.launch(1, 2, "parent")
            for args in (publisher, None), (None, "global"), (publisher, "passed"):
                child = multiprocessing.get_context({method!r}).Process(target=work, args=args)
                child.start()
                child.join()
    """)
    assert "Traceback" not in done.stderr
    assert stories(receiver) == [(["global"], ["exit"]), (["parent"], ["exit"]), (["passed"], ["exit"])]


def test_the_manuals_example_runs(run, receiver, request):
    manual = (request.config.rootpath / "docs" / "producers.md").read_text()
    example = manual.split("```python\n")[1].split("```")[0]
    done = run(example.replace("http://127.0.0.1:9464", receiver.url))
    assert (done.returncode, done.stderr) == (0, "")
    assert (len(receiver.events), receiver.frames[-1].dropped) == (16, {})
