"""What every queue must offer, and the one way in which a drain is timed."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from .processes import Process, wait_until
from .stage import Stage


class Shape(NamedTuple):
    processes: int
    concurrency: int

    def __str__(self) -> str:
        return f"{self.processes}x{self.concurrency}"


@dataclass
class Drain:
    jobs: int
    seconds: float
    # Microseconds of CPU per job, for each kind of process.
    cpu: dict[str, float]
    # Of the largest worker.
    peak_mib: float

    @property
    def rate(self) -> float:
        return self.jobs / self.seconds


class Contender(ABC):
    """A queue on a stage, for one task of benches/syncfleet.toml or its equivalent."""

    name: ClassVar[str]
    # The sizes of a bulk add that are worth trying.
    batches: ClassVar[tuple[int, ...]]

    def __init__(self, stage: Stage, task: str) -> None:
        self.stage = stage
        self.task = task
        self.workers: list[Process] = []
        self.coordinators: list[Process] = []

    @abstractmethod
    def enqueue(self, jobs: int, batch: int = 1000) -> float:
        """Adds jobs with `n` from 0, checks that they all wait, and gives the seconds taken."""

    @abstractmethod
    def start(self, shape: Shape) -> None:
        """Starts workers, which take no job before `release`."""

    @abstractmethod
    def release(self) -> None: ...

    @abstractmethod
    def looks_drained(self) -> bool:
        """Asked a hundred times a second, so it must cost the stores next to nothing."""

    def is_drained(self) -> bool:
        """Asked after the clock has stopped. If not, the clock goes on."""
        return True

    @abstractmethod
    def verify(self, jobs: int) -> float:
        """Checks that every job succeeded, and gives the Unix time at which the first one started."""

    def await_drained(self) -> None:
        wait_until(f"{self.name} to drain", self.looks_drained, self.workers + self.coordinators)

    def drain(self, jobs: int, shape: Shape) -> Drain:
        """Works off the jobs that wait, from the first one's start until the store shows none."""
        self.stage.database.execute("analyze")
        self.start(shape)
        before = self._cpu_seconds()
        self.release()
        while True:
            self.await_drained()
            end, after = time.time(), self._cpu_seconds()
            if self.is_drained():
                break
        peak_mib = max(worker.peak_mib() for worker in self.workers)
        cpu = {kind: (after[kind] - before[kind]) * 1e6 / jobs for kind in after}
        return Drain(jobs, end - self.verify(jobs), cpu, peak_mib)

    def _cpu_seconds(self) -> dict[str, float]:
        kinds = {
            "worker": self.workers,
            "coordinator": self.coordinators,
            "Redis": [self.stage.redis_server],
            "PostgreSQL": [self.stage.postgres_server],
            "provider": [self.stage.provider.process],
        }
        return {kind: sum(map(Process.cpu_seconds, group)) for kind, group in kinds.items() if group}
