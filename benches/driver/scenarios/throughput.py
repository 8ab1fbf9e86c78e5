"""Jobs a second, each contender with the settings that served it best in a trial."""

import statistics
from functools import partial

from ..contender import Contender, Drain, Shape
from ..fleet import Syncfleet
from ..peers import BullMQ, Graphile
from ..session import Session
from ..stage import Stage

SHAPES = [Shape(processes, concurrency) for processes in (1, 2) for concurrency in (32, 256, 1024)]
# A trial has this fraction of the jobs.
TRIAL = 5

Rates = dict[type[Contender], float]


def fill_and_drain(stage: Stage, kind: type[Contender], task: str, jobs: int, shape: Shape) -> Drain:
    contender = kind(stage, task)
    contender.enqueue(jobs)
    drained = contender.drain(jobs, shape)
    if task != "empty":
        stage.provider.served_once_each(jobs)
    return drained


def note_cpu(session: Session, drains: list[Drain]) -> None:
    medians = {kind: statistics.median(drain.cpu[kind] for drain in drains) for kind in drains[0].cpu}
    session.note("  CPU per job: " + ", ".join(f"{kind} {cost:.1f} µs" for kind, cost in medians.items()))


def _compare_drains(session: Session, task: str, jobs: int, kinds: list[type[Contender]]) -> Rates:
    def trial(kind: type[Contender], stage: Stage, shape: Shape) -> float:
        return fill_and_drain(stage, kind, task, jobs // TRIAL, shape).rate

    choices = [session.shape] if session.shape else SHAPES
    shapes = {kind: session.best(kind.name, partial(trial, kind), choices) for kind in kinds}
    samples = session.repeat(lambda stage, kind: fill_and_drain(stage, kind, task, jobs, shapes[kind]), kinds)
    rates = {}
    for kind, drains in samples.items():
        label = f"{kind.name}, {shapes[kind]}, {jobs:,} jobs"
        rates[kind] = session.figure(label, (drain.rate for drain in drains), "jobs/s")
        note_cpu(session, drains)
    return rates


def drain(session: Session) -> None:
    """A backlog of actions with no call and no SQL"""
    rates = _compare_drains(session, "empty", session.size(100_000), session.contenders(BullMQ, Graphile))
    if session.with_peers:
        session.judge("drain against BullMQ", rates[Syncfleet] / rates[BullMQ], "at least", 2.5, "times")
        session.judge("drain against graphile-worker", rates[Syncfleet] / rates[Graphile], "over", 1, "times")


def get(session: Session) -> None:
    """A backlog of actions of one HTTP GET"""
    rates = _compare_drains(session, "get", session.size(30_000), session.contenders(BullMQ))
    if session.with_peers:
        session.judge("one GET against BullMQ", rates[Syncfleet] / rates[BullMQ], "at least", 3, "times")


def enqueue(session: Session) -> None:
    """A file of params, until every job waits in its queue"""
    jobs, kinds = session.size(50_000), session.contenders(BullMQ, Graphile)

    def add(kind: type[Contender], jobs: int, stage: Stage, batch: int) -> float:
        return jobs / kind(stage, "empty").enqueue(jobs, batch)

    batches = {
        kind: session.best(kind.name, partial(add, kind, jobs // TRIAL), kind.batches) for kind in kinds
    }
    rates = {}
    for kind, samples in session.repeat(
        lambda stage, kind: add(kind, jobs, stage, batches[kind]), kinds
    ).items():
        batching = f", {batches[kind]:,} a batch" if batches[kind] else ""
        rates[kind] = session.figure(f"{kind.name}{batching}, {jobs:,} jobs", samples, "jobs/s")
    if session.with_peers:
        session.judge("enqueue against BullMQ", rates[Syncfleet] / rates[BullMQ], "at least", 1.5, "times")
