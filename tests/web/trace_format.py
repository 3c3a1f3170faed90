"""A reader that holds a file to the Trace Event format, and to Perfetto's rule that a track's slices nest."""

import json
from collections import defaultdict


def read_trace(data):
    """The slices, each with its `process` and times in ns, and the arrows as pairs of slices."""
    events = json.loads(data)["traceEvents"]
    assert {event["ph"] for event in events} <= set("MXsf")
    processes = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name" and e["ph"] == "M"}
    named = {(e["pid"], e["tid"]) for e in events if e["name"] == "thread_name" and e["ph"] == "M"}
    tracks, ends = defaultdict(list), defaultdict(dict)
    for event in events:
        if event["ph"] == "X":
            begin, length = round(event["ts"] * 1000), round(event["dur"] * 1000)
            assert 0 <= begin <= begin + length < 2**53
            more = {"process": processes[event["pid"]], "begin": begin, "end": begin + length}
            tracks[event["pid"], event["tid"]].append(event | more)
    assert tracks.keys() == named
    for slices in tracks.values():
        slices.sort(key=lambda piece: (piece["begin"], -piece["end"]))
        around = []
        for piece in slices:
            around = [end for end in around if end > piece["begin"]]
            assert all(piece["end"] <= end for end in around), piece
            around.append(piece["end"])
    for event in events:
        if event["ph"] in "sf":
            key, at = (event["cat"], event["name"], event["id"]), round(event["ts"] * 1000)
            assert event["ph"] not in ends[key] and (event["ph"] == "s" or event["bp"] == "e")
            ends[key][event["ph"]] = next(s for s in tracks[event["pid"], event["tid"]] if s["begin"] <= at < s["end"])
    arrows = [(pair["s"], pair["f"]) for pair in ends.values()]
    assert all(start["begin"] <= finish["begin"] for start, finish in arrows)
    return [piece for slices in tracks.values() for piece in slices], arrows
