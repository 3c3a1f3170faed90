"""The command that simulates a job."""

import gzip
import time
import uuid
from collections.abc import Iterable, Iterator
from math import inf
from pathlib import Path
from typing import Any

import click

from launchtree.cli import _options as options
from launchtree.cli._options import option
from launchtree.cli._terminal import warn
from launchtree.producer.transport._replay import send_frames
from launchtree.simulation._faults import ENDINGS, KINDS, Fault, ScenarioError, parse_fault
from launchtree.simulation._job import EPOCH_NS, Timed, timed_frames
from launchtree.simulation._scenario import Checkpoints, Restart, Scenario
from launchtree.simulation._truth import Truth, ground_truth
from launchtree.wire._encoding import encode_readable
from launchtree.wire._frames import Frame


def _faults(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> tuple[Fault, ...]:
    faults = []
    for text in texts:
        try:
            faults.append(parse_fault(text))
        except ScenarioError as error:
            raise click.BadParameter(f"{text!r}: {error}") from None
    return tuple(faults)


@click.command()
@option("--ranks", type=int, required=True, help="How many ranks the simulated job has.")
@option("--steps", type=int, required=True, help="How many steps it takes.")
@option(
    "--fault",
    "faults",
    metavar="KIND:RANK[:key=value,...]",
    multiple=True,
    callback=_faults,
    help=f"Plant a fault: {', '.join(KINDS)}. May be repeated.",
)
@option("--seed", type=int, default=0, help="Decides all that is random.")
@options.brokers
@options.prefix
@options.url
@option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Write readable frames; gzipped if named .gz.")
@options.job
@option("--pace", is_flag=True, help="Run in real time, instead of as fast as possible.")
@option("--step-seconds", type=float, default=0.5, help="About how long a healthy step takes.")
@option("--tensor-parallel", type=int, help="Ranks per tensor-parallel group. By default 1, and more from 32 ranks.")
@option("--pipeline-parallel", type=int, help="Pipeline stages. By default 1, and 2 from 256 ranks.")
@option("--stage-imbalance", type=float, default=0.0, help="How much more work the heaviest stage has, as a share.")
@option("--sharded", is_flag=True, help="Gather parameters and scatter gradients, as FSDP does.")
@option("--all-to-all", is_flag=True, help="Add uneven all-to-alls, as in a mixture of experts.")
@option("--graphs", is_flag=True, help="Make each step the replay of one captured graph.")
@option("--attached", is_flag=True, help="Send only what the live hooks see, which is no compute.")
@option("--roles/--no-roles", default=True, help="Whether groups say what they are for.")
@option("--checkpoint-every", type=int, metavar="STEPS", help="Rank 0 saves a checkpoint while the others wait.")
@option("--checkpoint-seconds", type=float, default=60.0, help="How long a checkpoint takes.")
@option("--restart-at", type=int, metavar="STEP", help="Kill the job in this step, and start a new attempt.")
@option("--lost-frames", type=float, default=0.0, help="The share of frames that never arrive.")
@option("--truth", is_flag=True, help="At the end, print what each fault really cost.")
def simulate(
    brokers: str,
    prefix: str,
    url: str,
    out: Path,
    job: str | None,
    pace: bool,
    checkpoint_every: int | None,
    checkpoint_seconds: float,
    restart_at: int | None,
    truth: bool,
    **shape: Any,
) -> None:
    """Simulate a training job, named "simulated" unless told otherwise, with planted faults.

    \b
    Keys of a fault, as in --fault device:3:size=0.15,start=20:
      start    its first step, from 0
      end      the first step after a fault that slows the job
      every    such a fault acts in one step of so many (1)
      size     what such a fault costs, as a share of the step (0.3)
      seconds  how long a hang or the like holds the job (for ever), or a phase (60)
      after    how long the rank is stuck before a fault that ends the attempt (0)
      restart  how many seconds after such a fault the next attempt begins (never)
      at       where a slow host loses time: forward, backward or launches
      field    what a mismatch gets wrong: bytes, op or dtype
    """
    target = options.one_of(brokers=brokers, url=url, out=out)
    try:
        scenario = Scenario(
            job=job or "simulated",
            checkpoints=None if checkpoint_every is None else Checkpoints(checkpoint_every, checkpoint_seconds),
            restart=None if restart_at is None else Restart(restart_at),
            **shape,
        )
    except ScenarioError as error:
        raise click.UsageError(str(error)) from None
    run = None if target == "out" else f"simulate-{uuid.uuid4().hex[:8]}"
    timed = timed_frames(scenario, run=run, epoch_ns=time.time_ns() if run or pace else EPOCH_NS)
    frames = _paced(timed) if pace else (frame for _, frame in timed)
    retrying = warn if pace else None
    if target == "out":
        warn(f"{_write(frames, out, pace):,} frames written to {out}")
    elif target == "url":
        warn(f"{send_frames(frames, url=url, retrying=retrying):,} frames accepted by {url}")
    else:
        connection = options.connection(brokers, prefix)
        warn(f"{send_frames(frames, connection=connection, retrying=retrying):,} frames accepted by {brokers}")
    for planted in ground_truth(scenario) if truth else ():
        click.echo(_described(planted))


def _paced(timed: Iterable[Timed]) -> Iterator[Frame]:
    start = time.monotonic()
    for due_ns, frame in timed:
        if (early := start + due_ns / 1e9 - time.monotonic()) > 0:
            time.sleep(early)
        yield frame


def _write(frames: Iterable[Frame], path: Path, at_once: bool) -> int:
    count = 0
    try:
        with path.open("wb") as plain:
            # With no name and no time in its header, the same frames give the same file.
            zipped = path.suffix.lower() == ".gz"
            with gzip.GzipFile("", "wb", 1, plain, mtime=0) if zipped else plain as file:
                for frame in frames:
                    file.write(encode_readable(frame) + b"\n")
                    count += 1
                    if at_once:
                        file.flush()
    except OSError as error:
        raise click.ClickException(f"{path}: {error.strerror}") from None
    return count


def _described(truth: Truth) -> str:
    fault, steps = truth.fault, truth.steps
    name = f"{fault.kind}:{fault.rank}"
    if not steps:
        return f"{name} never acted: the job was stuck before"
    if fault.kind in ENDINGS:
        return f"{name} ended the attempt in step {steps[0]}"
    if truth.cost is None:
        return f"{name} in step {steps[0]}, for " + ("ever" if fault.seconds == inf else f"{fault.seconds:g} s")
    lost = (truth.lost_ns or 0) / 1e9
    return f"{name} in steps {steps[0]} to {steps[-1]} cost {lost:.2f} s, {100 * truth.cost:.1f} % of a healthy step"
