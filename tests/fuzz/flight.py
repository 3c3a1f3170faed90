"""Jobs' Flight Recorder dumps, of which one or two are spoilt."""

import gzip
import json
import pickle

from tests.fuzz.mutations import spoil_bytes, spoil_document
from tests.importers.flight.dumps import RECORDED, job


def _made_up(rng):
    ranks = job(3, pair=[0, 2])
    for rank in ranks:
        state = rng.choice(["completed", "scheduled", "started"])
        if rank.rank != 1:
            peer = int(not rank.rank)
            rank.transfer(*rng.sample([f"->{peer}", f"<-{peer}"], rng.randint(1, 2)), group="pair", state=state)
            rank.call(group="pair", state=state, times=rng.randrange(2))
        rank.call(state=state, times=rng.randrange(3), seen_after_s=rng.choice([None, 1, 700]))
    return [pickle.dumps(rank.document(rng.choice([2, 99])), rng.choice([2, 4])) for rank in ranks]


def write_dumps(rng, folder):
    case = RECORDED / rng.choice(["chain", "killed", "larger", "mid_flight"]) / "pickle"
    real = [gzip.decompress(path.read_bytes()) for path in sorted(case.iterdir())]
    dumps, as_json = rng.choice([real, _made_up(rng)]), rng.random() < 0.5
    spoilt = rng.sample(range(len(dumps)), rng.randint(1, 2))
    for rank, data in enumerate(dumps):
        text = json.dumps(pickle.loads(data))
        data = text.encode() if as_json else data
        if rank in spoilt and rng.random() < 0.25:
            data = spoil_bytes(rng, data)
        elif rank in spoilt:
            document = spoil_document(rng, json.loads(text))
            data = json.dumps(document).encode() if as_json else pickle.dumps(document, 2)
        if not rank or rng.random() < 0.95:
            (folder / f"rank_{rank}").write_bytes(data)
