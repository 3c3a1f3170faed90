"""Makes Flight Recorder dumps with real gloo jobs: `python tests/importers/flight/record.py FOLDER [CASE]...`.

Each case is four forked ranks that talk over loopback, and leaves FOLDER/CASE/pickle and FOLDER/CASE/json. A rank
dumps when its job ends or a call fails, unless the case says otherwise. The files are as PyTorch wrote them, gzipped.
So that stacks hold no path of this machine, every function's file is renamed first.
"""

import gc
import gzip
import os
import signal
import sys
import tempfile
import threading
import time
import types
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

os.environ.update(TORCH_FR_BUFFER_SIZE="24", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")

import torch
import torch.distributed as dist

RANKS = 4
TIMEOUT = timedelta(seconds=float(os.environ.get("TIMEOUT_SECONDS", 3)))


def train(steps, group=None):
    for _ in range(steps):
        dist.all_reduce(torch.ones(256), group=group)


def pairs(*lists):
    groups = [dist.new_group(ranks, timeout=TIMEOUT) for ranks in lists]
    return [group for group in groups if group != dist.GroupMember.NON_GROUP_MEMBER]


def oversleep():
    time.sleep(1.5 * TIMEOUT.total_seconds())


def healthy(rank, dump):
    """Every kind of call, with uneven sizes where they are allowed, and more of them than the buffer holds."""
    (pair,) = pairs([0, 1], [2, 3])
    train(30)
    train(2 + 5 * (rank < 2), pair)
    if rank < 2:
        (dist.send if rank else dist.recv)(torch.ones(4), 1 - rank)
    dist.broadcast(torch.ones(3), 1)
    dist.reduce(torch.ones(3), 2)
    dist.all_gather([torch.ones(2) for _ in range(RANKS)], torch.ones(2))
    dist.all_gather_into_tensor(torch.ones(2 * RANKS), torch.ones(2))
    dist.reduce_scatter_tensor(torch.ones(2), torch.ones(2 * RANKS))
    dist.gather(torch.ones(5), [torch.ones(5) for _ in range(RANKS)] if rank == 0 else None, 0)
    dist.scatter(torch.ones(5), [torch.ones(5) for _ in range(RANKS)] if rank == 3 else None, 3)
    dist.all_to_all_single(torch.ones(10), torch.ones(RANKS * (rank + 1)), [1, 2, 3, 4], [rank + 1] * RANKS)
    dist.all_reduce(torch.ones(rank + 1, 2).to_sparse().sparse_resize_((8, 2), 2, 0))
    dist.all_reduce(torch.ones(2, 3) if rank else torch.ones(6))
    dist.all_gather_object([None] * RANKS, "x" * 100 * rank)
    dist.barrier()


def mid_flight(rank, dump):
    """A healthy job. Each rank dumps at another moment, and all but the last with a call under way."""
    for step in range(8):
        if (rank, step) == (3, 4):
            dump()
        work = dist.all_reduce(torch.ones(256), async_op=True)
        if rank < 3 and step == 4 + rank:
            dump()
        work.wait()


def staggered(rank, dump):
    """A healthy job, whose ranks dump between calls."""
    train(4 + rank % 3)
    dump()
    train(4 - rank % 3)


def ddp(rank, dump):
    """Rank 1 runs out of batches, and its peers start a call for each bucket before they wait."""
    layers = torch.nn.Sequential(torch.nn.Linear(8, 8, bias=False), torch.nn.Linear(8, 8, bias=False))
    model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=1e-6)
    for _ in range(3 if rank == 1 else 4):
        model(torch.ones(8)).sum().backward()
    if rank == 1:
        oversleep()


def sleeps(rank, dump):
    train(30)
    if rank == 2:
        return oversleep()
    train(1)


def still_waiting(rank, dump):
    """Dumps are taken from another thread, before any call has timed out."""
    train(5)
    threading.Timer(TIMEOUT.total_seconds() / 2, dump).start()
    return oversleep() if rank == 1 else train(1)


def skips(rank, dump):
    train(5)
    if rank != 1:
        dist.all_reduce(torch.ones(1))
    dist.barrier()


def killed(rank, dump):
    train(5)
    if rank == 3:
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGKILL)
    train(1)


def frozen(rank, dump):
    """The culprit is stuck until it is killed."""
    train(5)
    if rank == 0:
        oversleep()
        os.kill(os.getpid(), signal.SIGKILL)
    train(1)


def chain(rank, dump):
    """Rank 3 holds up rank 2 in their pair, and rank 2 holds up rank 0 in theirs, which holds up rank 1."""
    groups = pairs([2, 3], [0, 2], [0, 1])
    for step in range(4):
        if (rank, step) == (3, 3):
            return oversleep()
        for group in groups:
            train(1, group)


def smaller(rank, dump):
    """Gloo aborts the rank that is sent more than it expects, so that one leaves no dump."""
    train(5)
    if rank == 2:
        dist.all_reduce(torch.ones(128))
    else:
        train(1)


def larger(rank, dump):
    train(5)
    if rank == 2:
        dist.all_reduce(torch.ones(512))
    else:
        train(1)


def dtype(rank, dump):
    train(5)
    if rank == 0:
        dist.all_reduce(torch.ones(256, dtype=torch.int32))
    else:
        train(1)
    train(3)


def op(rank, dump):
    train(5)
    if rank == 3:
        dist.broadcast(torch.ones(256), 0)
    else:
        train(1)


_HEALTHY = (healthy, mid_flight, staggered)
_FAULTY = (sleeps, still_waiting, ddp, skips, killed, frozen, chain, smaller, larger, dtype, op)
CASES = {case.__name__: case for case in _HEALTHY + _FAULTY}


def run_rank(case, rank, folder, store):
    dumping, dumped = threading.Lock(), threading.Event()

    def dump():
        with dumping:
            if not dumped.is_set():
                c10d = torch._C._distributed_c10d
                as_json, as_pickle = c10d._dump_fr_trace_json(), c10d._dump_fr_trace()
                (folder / f"json/trace_{rank}.json.gz").write_bytes(gzip.compress(as_json, mtime=0))
                (folder / f"pickle/rank_{rank}.gz").write_bytes(gzip.compress(as_pickle, mtime=0))
                dumped.set()

    signal.alarm(120)
    dist.init_process_group("gloo", f"file://{store}", timedelta(seconds=60), RANKS, rank)
    dist.distributed_c10d._set_pg_timeout(TIMEOUT)
    with suppress(RuntimeError):
        CASES[case](rank, dump)
    time.sleep(0.1)  # A call is retired just after it returns.
    dump()


def record(case, folder):
    for form in ("pickle", "json"):
        (folder / form).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        children = []
        for rank in range(RANKS):
            if pid := os.fork():
                children.append(pid)
                continue
            # A thread's stack has none of the frames that started this script.
            thread = threading.Thread(target=run_rank, args=(case, rank, folder, f"{scratch}/store"))
            thread.start()
            thread.join()
            os._exit(0)
        for pid in children:
            os.waitpid(pid, 0)


def rename_code():
    for function in gc.get_objects():
        if type(function) is types.FunctionType:
            path = function.__code__.co_filename
            _, installed, rest = path.rpartition("site-packages/")
            neutral = f"/usr/lib/python3/{installed}{rest if installed else Path(path).name}"
            function.__code__ = function.__code__.replace(co_filename="/job/train.py" if path == __file__ else neutral)


if __name__ == "__main__":
    torch._C._distributed_c10d._dump_fr_trace()  # The first dump imports much, which each rank would repeat.
    rename_code()
    for name in sys.argv[2:] or CASES:
        record(name, Path(sys.argv[1], name))
