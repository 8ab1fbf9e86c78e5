"""syncfleet as a contender: a coordinator and workers, as in a deployment."""

import contextlib
import http.client
import json
import os
import time
from pathlib import Path

from .contender import Contender, Shape
from .processes import BenchError, expect, free_port
from .stage import Stage

QUEUES = {"empty": "default", "parts": "default", "paged": "limited"}


def binary() -> Path:
    return Path(os.environ["SYNCFLEET_BINARY"]).resolve()


class Syncfleet(Contender):
    name = "syncfleet"
    # The command chooses its own.
    batches = (0,)

    def __init__(self, stage: Stage, task: str) -> None:
        super().__init__(stage, task)
        self._keys = f"syncfleet:{{{QUEUES.get(task, 'api')}}}:"
        self._port = free_port()
        self.command("migrate")
        self._history = stage.value("select coalesce(max(id), 0) from syncfleet.jobs")

    def command(self, *words: object) -> None:
        self.stage.spawn(f"syncfleet {words[0]}", [binary(), *words]).output()

    def enqueue(self, jobs: int, batch: int = 0) -> float:
        file = self.stage.params_file(jobs)
        start = time.monotonic()
        self.command("enqueue", self.task, file)
        seconds = time.monotonic() - start
        expect("jobs in Redis", self.stage.redis.zcard(f"{self._keys}queue:{self.task}"), jobs)
        return seconds

    def start(self, shape: Shape) -> None:
        self.command("pause", self.task)
        command = [binary(), "coordinator", "--listen", f"127.0.0.1:{self._port}"]
        self.coordinators = [self.stage.spawn("coordinator", command)]
        self.start_workers(shape)
        self.coordinators[0].await_log("coordinator started")

    def start_workers(self, shape: Shape) -> None:
        command = [binary(), "worker", "--concurrency", shape.concurrency]
        self.workers = [self.stage.spawn("worker", command) for _ in range(shape.processes)]
        for worker in self.workers:
            worker.await_log("worker started")

    def stop(self) -> None:
        for process in self.workers + self.coordinators:
            process.end()

    def connect(self) -> contextlib.closing[http.client.HTTPConnection]:
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port))

    def post(self, api: http.client.HTTPConnection, route: str, body: object) -> None:
        headers = {"content-type": "application/json"}
        api.request("POST", f"/v1/tasks/{self.task}/{route}", json.dumps(body).encode(), headers)
        reply = api.getresponse()
        text = reply.read().decode()
        if reply.status >= 300:
            raise BenchError(f"the API answered {reply.status} to {route}: {text}")

    def release(self) -> None:
        with self.connect() as api:
            self.post(api, "resume", {})

    def looks_drained(self) -> bool:
        # A job leaves Redis only after its outcome has been committed.
        keys = (f"queue:{self.task}", f"closing:{self.task}", "running")
        return not self.stage.redis.exists(*(self._keys + key for key in keys))

    def is_drained(self) -> bool:
        return not self.stage.value("select exists (select from syncfleet.jobs where outcome is null)")

    def verify(self, jobs: int) -> float:
        sql = """
            select count(*) filter (where role = %s),
                   count(*) filter (where outcome is distinct from 'succeeded'), min(started_at)
            from syncfleet.jobs where id > %s"""
        role = "part" if self.task == "parts" else "run"
        [(recorded, unsuccessful, first)] = self.stage.database.execute(sql, [role, self._history])
        expect("jobs recorded", recorded, jobs)
        expect("jobs that did not succeed", unsuccessful, 0)
        return float(first.timestamp())
