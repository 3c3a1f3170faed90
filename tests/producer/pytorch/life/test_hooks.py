"""The hooks around gradients and saving leave compilers, exceptions and helpers as they were."""

from textwrap import dedent

import pytest

from tests.producer.pytorch.jobs import job

pytestmark = pytest.mark.usefixtures("torch")
COMPILERS = """
    import io, os, sys, torch, launchtree
    if os.environ["ATTACH"]:
        launchtree.attach()
    torch.distributed.init_process_group("gloo")
    graphs = []

    def backend(graph, inputs):
        graphs.append(len(graph.graph.nodes))
        return graph.forward

    @torch.no_grad()
    def teacher(x):
        return x.cos()

    def forward(x):
        with torch.no_grad():
            y = x.sin()
        with torch.inference_mode(False), torch.set_grad_enabled(True):
            return x * y * teacher(x)

    def broken(x):
        with torch.no_grad():
            y = x.sin()
            torch._dynamo.graph_break()
            return y + 1

    @torch.jit.script
    def scripted(x):
        with torch.no_grad():
            return x + 1

    x, saved = torch.ones(2, requires_grad=True), io.BytesIO()
    compiled = [torch.compile(forward, backend=backend, fullgraph=True), torch.compile(broken, backend=backend)]
    results = [function(x) for _ in range(3) for function in (*compiled, scripted)]
    torch.save(x, saved)
    print("seen", graphs, [(r.tolist(), r.requires_grad) for r in results], torch.load(io.BytesIO(saved.getvalue())))
"""


def test_compiled_and_scripted_code_gives_the_same_graphs_and_results(receiver, tmp_path):
    def seen(attach):
        with job(path, ranks=1, ATTACH=attach, LAUNCHTREE_URL=receiver.url) as running:
            return [line for line in running.finish()[0].splitlines() if line.startswith(("seen", "launchtree"))]

    (path := tmp_path / "script.py").write_text(dedent(COMPILERS))
    assert seen("yes") == seen("") != []
    assert receiver.frames


def test_an_exception_is_reported_past_the_jobs_own_hook_with_no_variable_and_a_bounded_stack(receiver):
    script = """
        import sys, torch, launchtree
        launchtree.attach()
        torch.distributed.init_process_group("gloo")
        sys.excepthook = lambda *_: print("own hook")
        def down(depth, password="hunter2"):
            return down(depth - 1) if depth else {}["key"]
        down(200)
    """
    variables = {"LAUNCHTREE_URL": receiver.url, "CUDA_VISIBLE_DEVICES": "4,6", "LOCAL_RANK": 1}
    with job("-c", dedent(script), ranks=1, **variables) as running:
        assert (running.processes[0].wait(100), "own hook" in running.outputs[0]) == (1, True)
    last = receiver.frames[-1]
    assert (last.ended, last.ending.exception, last.ending.message, last.device) == ("error", "KeyError", "'key'", "6")
    assert [(frame.function, frame.line) for frame in last.ending.stack] == [("<module>", 8)] + [("down", 7)] * 63
    assert "hunter2" not in repr(receiver.frames)


def test_a_helper_that_inherits_a_ranks_variables_is_no_rank(receiver):
    script = """
        import subprocess, sys, launchtree
        launchtree.attach()
        subprocess.run([sys.executable, "-c", "import launchtree; launchtree.attach(); raise OSError"])
        raise ValueError
    """
    with job("-c", dedent(script), ranks=1, WORLD_SIZE=2, LAUNCHTREE_URL=receiver.url) as running:
        assert running.processes[0].wait(100) == 1
    assert {frame.ending.exception for frame in receiver.frames if frame.ending} == {"ValueError"}


@pytest.mark.parametrize(
    ("code", "reported"),
    [
        ("sys.excepthook(ValueError, ValueError(), None)", set()),
        ("with suppress(Exception): torch.multiprocessing.start_processes(len, start_method='fork')", set()),
        ("try: {}[1]\nfinally: raise torch.distributed.DistError", {("KeyError", False)}),
    ],
    ids=["logged through the hook", "a spawned helper's", "with a barrier that fails after it"],
)
def test_only_an_exception_that_ends_the_rank_is_reported(receiver, code, reported):
    script = "import sys, torch, launchtree\nfrom contextlib import suppress\nlaunchtree.attach()\n"
    script += f"torch.distributed.init_process_group('gloo')\n{code}"
    with job("-c", script, ranks=1, LAUNCHTREE_URL=receiver.url) as running:
        assert running.processes[0].wait(100) == len(reported)
    assert {(f.ending.exception, f.ending.after_peer) for f in receiver.frames if f.ending} == reported
    assert receiver.frames


def test_a_save_that_never_lets_go_of_the_gil_is_reported_once_it_is_over(receiver):
    script = """
        import contextlib, ctypes, pickle, sys, time, torch, launchtree
        launchtree.attach()
        torch.distributed.init_process_group("gloo")

        class Slow:
            def __reduce__(self):
                ctypes.PyDLL(None).sleep(1)
                raise EOFError  # Writing would let go of it.

        time.sleep(0.5)
        sys.setswitchinterval(60)
        with contextlib.suppress(EOFError):
            torch.serialization._save(Slow(), None, pickle, 2, False)
        time.sleep(1)
    """
    with job("-c", dedent(script), ranks=1, LAUNCHTREE_URL=receiver.url) as running:
        running.finish()
    assert "checkpoint" in [frame.phase for frame in receiver.frames[:-1]]
    assert receiver.frames[-1].phase is None
