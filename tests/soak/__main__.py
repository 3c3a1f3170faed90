"""`make soak`: prints memory and cache sizes for each tenth of a long run, and fails unless they are flat."""

import argparse
import sys

from prometheus_client import REGISTRY

from tests.soak.fleet import growing, tenths


def main():
    parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
    parser.add_argument("--events", type=int, default=100_000_000, help="under 30 million, caches are still filling")
    rows = []
    for done, sizes in tenths(parser.parse_args().events, frame_seconds=2, collectives=24):
        resident = REGISTRY.get_sample_value("process_resident_memory_bytes")  # Linux only
        rows.append(({"rss_kib": int(resident) // 1024} if resident else {}) | sizes)
        if len(rows) == 1:
            print(f"{'events':>11}", *(f"{name:>8}" for name in rows[0]))
        print(f"{done['events']:11,}", *(f"{n:{max(8, len(name))},}" for name, n in rows[-1].items()), flush=True)
    print(", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in done.items()))
    if names := growing(rows):
        sys.exit(f"not flat: {', '.join(names)}")
    print("flat")


if __name__ == "__main__":
    main()
