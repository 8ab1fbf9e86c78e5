"""The JavaScript queues as contenders. Their own side is in benches/peers."""

import json
from abc import abstractmethod
from typing import ClassVar

from .contender import Contender, Shape
from .processes import Process, expect
from .stage import TOOLBOX


class NodePeer(Contender):
    script: ClassVar[str]
    batches = (200, 1000, 5000)

    @abstractmethod
    def waiting(self) -> int: ...

    def spawn(self, *arguments: object) -> Process:
        return self.stage.spawn(self.name, ["node", TOOLBOX / "node" / self.script, *arguments])

    def enqueue(self, jobs: int, batch: int = 1000) -> float:
        seconds = float(self.spawn("enqueue", self.stage.params_file(jobs), batch).output())
        expect("waiting jobs", self.waiting(), jobs)
        return seconds

    def start(self, shape: Shape) -> None:
        self.workers = [self.spawn("work", self.task, shape.concurrency) for _ in range(shape.processes)]
        for worker in self.workers:
            expect("the worker's greeting", worker.hear(), "ready")

    def release(self) -> None:
        for worker in self.workers:
            worker.cue()

    def verify(self, jobs: int) -> float:
        for worker in self.workers:
            worker.cue()
        tallies = [worker.hear() for worker in self.workers]
        expect("jobs handled", sum(tally["jobs"] for tally in tallies), jobs)
        expect("the sum of their params", sum(tally["sum"] for tally in tallies), sum(range(jobs)))
        return float(min(tally["first"] for tally in tallies if tally["jobs"]))


class BullMQ(NodePeer):
    name = "BullMQ"
    script = "bullmq.js"

    def waiting(self) -> int:
        return int(str(self.stage.redis.llen("bull:bench:wait")))

    def looks_drained(self) -> bool:
        return not self.stage.redis.exists("bull:bench:wait", "bull:bench:active", "bull:bench:delayed")

    def verify(self, jobs: int) -> float:
        expect("failed jobs", self.stage.redis.zcard("bull:bench:failed"), 0)
        return super().verify(jobs)

    def trickle(self, jobs: int, delay: float, pause: float) -> list[float]:
        """Adds jobs one at a time, and gives the Unix time at which each was due."""
        return list(json.loads(self.spawn("trickle", jobs, round(delay * 1000), pause * 1000).output()))


class Graphile(NodePeer):
    name = "graphile-worker"
    script = "graphile.js"

    def waiting(self) -> int:
        return int(self.stage.value("select count(*) from graphile_worker._private_jobs"))

    def looks_drained(self) -> bool:
        # It deletes finished jobs, oldest first, so the index's far end answers at once.
        return self.stage.value("select max(id) from graphile_worker._private_jobs") is None
