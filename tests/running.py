"""Runs the engine over files or frames, in this process."""

from pathlib import Path

from launchtree.importers._paths import read_paths
from launchtree.stream._embedded import Embedded

RECORDED = Path(__file__).parent / "data" / "recorded"


def run_frames(frames):
    """The engine after these frames and the end of input, and the trees that came out."""
    engine = Embedded(trees=True)
    return engine, list(engine.run_to_end(frames))


def trees_of(*paths):
    return run_frames(read_paths([Path(path) for path in paths]))[1]


def report(frames):
    return run_frames(frames)[0].report()


def play(engine, timed, began_ns, *, after=5):
    """Give an engine timed frames as a service gets them, and `after` more seconds. Returns the time at the end."""
    ticked_ns = now_ns = began_ns
    for at, frame in timed:
        now_ns = began_ns + int(at)
        if now_ns - ticked_ns > 10**9 // 2:
            engine.tick(ticked_ns := now_ns)
        engine.consume(frame, {}, now_ns)
    for second in range(1, after + 1):
        engine.tick(now_ns + second * 10**9)
    return now_ns + after * 10**9
