"""Short ways to write PyTorch traces."""

import json

from launchtree.importers.kineto._reader import read_kineto

NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
WORLD = {"pg_name": "0", "pg_desc": "default_pg", "backend_config": "cuda:nccl", "pg_size": 4, "ranks": [0, 1, 2, 3]}
PAIR = {"pg_name": "1", "pg_desc": "undefined", "backend_config": "cuda:nccl", "pg_size": 2, "ranks": [1, 3]}


def span(name, ts, dur, args=None, cat="cpu_op", pid=9, tid=9):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args or {}}


def runtime(ts, name="cudaLaunchKernel", cat="cuda_runtime", **where):
    """Its correlation is its time."""
    return span(name, ts, 2, {"correlation": ts}, cat, **where)


def kernel(ts, correlation, name=NCCL, args=None, cat="kernel", dur=50, stream=7):
    return span(
        name, ts, dur, {"device": 0, "stream": stream, "correlation": correlation} | (args or {}), cat, 0, stream
    )


def params(name="allreduce", more=None):
    sizes = {"In msg nelems": 10, "Out msg nelems": 10, "dtype": "Float"}
    return {"Collective name": name, "Process Group Name": "0", "Group size": 4} | sizes | (more or {})


def call(ts, args, title="nccl:all_reduce"):
    return [span("c10d::op_", ts, 20), span("record_param_comms", ts + 1, 18, args), span(title, ts + 2, 16)]


def collective(ts, name="allreduce", more=None):
    return [*call(ts, params(name, more)), runtime(ts + 5), kernel(ts + 30, ts + 5)]


def shaped(*dims, dtype="float"):
    return {"Input Dims": list(dims), "Input type": [dtype] * len(dims)}


def old_collective(ts, stream=7):
    title = span("nccl:all_reduce", ts, 20, shaped([10]), "user_annotation")
    return [title, runtime(ts + 5), kernel(ts + 30, ts + 5, stream=stream)]


def document(events, groups=(WORLD,), **header):
    info = {"rank": 1, "world_size": 4} | ({"pg_count": len(groups), "pg_config": groups} if groups else {})
    return json.dumps({"schemaVersion": 1, "distributedInfo": info, "traceEvents": events} | header).encode()


def events_of(kind, data):
    return [event for event in read_kineto(data).events if isinstance(event, kind)]
