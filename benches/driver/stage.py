"""The private stores and the provider, which are the same for every contender."""

import contextlib
import http.client
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import psycopg
import redis

from .processes import BenchError, Process, expect, free_port

BENCHES = Path(__file__).resolve().parent.parent
TOOLBOX = BENCHES.parent / "target/bench"

REDIS_SETTINGS = {"bind": "127.0.0.1", "appendonly": "yes", "appendfsync": "everysec", "save": ""}
POSTGRES_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "on",
    "synchronous_commit": "on",
    "shared_buffers": "1GB",
    "work_mem": "16MB",
    "max_wal_size": "4GB",
    "max_connections": "300",
    "random_page_cost": "1.1",
}


def redis_server() -> str:
    return shutil.which("redis-server") or "valkey-server"


def postgres_program(name: str) -> Path:
    installed = sorted(Path("/usr").glob("lib/postgresql/*/bin/postgres")) or sorted(
        Path("/usr").glob("pgsql-*/bin/postgres")
    )
    if not (server := shutil.which("postgres") or (installed and installed[-1])):
        raise BenchError("PostgreSQL's server is not installed")
    return Path(server).resolve().with_name(name)


class Receipt(NamedTuple):
    n: int
    page: int
    status: int
    at: float


@dataclass
class Provider:
    process: Process
    port: int

    def get(self, path: str) -> str:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", path)
            return connection.getresponse().read().decode()

    def take_receipts(self) -> list[Receipt]:
        lines = (map(int, line.split()) for line in self.get("/receipts").splitlines())
        return [Receipt(n, page, status, micros / 1e6) for n, page, status, micros in lines]

    def served_once_each(self, jobs: int) -> list[float]:
        """Checks that every job was served exactly once, and gives the times, in the jobs' order."""
        served = sorted(receipt for receipt in self.take_receipts() if receipt.status == 200)
        expect("jobs that the provider served", [receipt.n for receipt in served], list(range(jobs)))
        return [receipt.at for receipt in served]


@dataclass
class Stage:
    """One measurement's empty stores. What it spawns ends with it."""

    folder: Path
    provider: Provider
    postgres_server: Process
    redis_server: Process
    redis_port: int
    database: psycopg.Connection[tuple[Any, ...]]
    redis: redis.Redis
    environment: dict[str, str]
    cleanup: contextlib.ExitStack

    def spawn(self, name: str, command: Sequence[object]) -> Process:
        log = Path(tempfile.mkdtemp(dir=self.folder), f"{name}.log")
        return self.cleanup.enter_context(Process(command, log, env=self.environment, cwd=self.folder))

    def value(self, sql: str, *params: object) -> Any:
        return self.database.execute(sql, params or None).fetchall()[0][0]

    def params_file(self, jobs: int) -> Path:
        file = self.folder / "params.jsonl"
        file.write_text("".join(f'{{"n":{n}}}\n' for n in range(jobs)))
        return file


class Servers:
    """PostgreSQL and the provider last for the whole run."""

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="syncfleet-bench-")))
        self._port = free_port()
        self._postgres = cleanup.enter_context(self._start_postgres())
        self._postgres.await_log("ready to accept connections")
        self._admin = cleanup.enter_context(psycopg.connect(self._url("postgres"), autocommit=True))
        with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
            process = Process([TOOLBOX / "provider"], self.folder / "provider.log", stdin=listener)
            self.provider = Provider(cleanup.enter_context(process), listener.getsockname()[1])

    def _url(self, database: str) -> str:
        return f"postgresql://bench:bench@127.0.0.1:{self._port}/{database}?sslmode=disable"

    def _start_postgres(self) -> Process:
        options: dict[str, Any] = {"cwd": self.folder, "env": {"LC_ALL": "C"}}
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root.
            options["user"] = "nobody"
            shutil.chown(self.folder, "nobody")
        initdb = [postgres_program("initdb"), "-Dpostgres", "-Ubench", "-Atrust", "-EUTF8", "--no-sync"]
        with Process(initdb, self.folder / "initdb.log", **options) as process:
            process.output()
        settings = [f"--{name}={value}" for name, value in POSTGRES_SETTINGS.items()]
        command = [postgres_program("postgres"), "-Dpostgres", f"-p{self._port}", *settings]
        return Process(command, self.folder / "postgres.log", signal.SIGQUIT, **options)

    @contextlib.contextmanager
    def stage(self) -> Iterator[Stage]:
        """A new Redis process and a new database, just after a checkpoint."""
        self._admin.execute("drop database if exists bench with (force)")
        self._admin.execute("create database bench")
        self._admin.execute("checkpoint")
        self.provider.take_receipts()
        with contextlib.ExitStack() as cleanup:
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=self.folder)))
            port = free_port()
            settings = REDIS_SETTINGS | {"port": str(port), "dir": str(folder)}
            flags = [word for name, value in settings.items() for word in (f"--{name}", value)]
            command = [redis_server(), *flags, "--logfile", folder / "redis.log"]
            server = cleanup.enter_context(Process(command, folder / "redis.log", stdout=subprocess.DEVNULL))
            server.await_log("Ready to accept")
            # Nothing else is inherited: no proxy, no token, no exporter of traces.
            environment = {
                "PATH": os.environ["PATH"],
                "HOME": str(folder),
                "PYTHONPYCACHEPREFIX": str(TOOLBOX / "pycache"),
                "NODE_ENV": "production",
                "RUNTIME__DLTHUB_TELEMETRY": "false",
                "SYNCFLEET_CONFIG": str(BENCHES / "syncfleet.toml"),
                "DATABASE_URL": self._url("bench"),
                "REDIS_URL": f"redis://127.0.0.1:{port}",
                "PROVIDER_URL": f"http://127.0.0.1:{self.provider.port}",
            }
            yield Stage(
                folder=folder,
                provider=self.provider,
                postgres_server=self._postgres,
                redis_server=server,
                redis_port=port,
                database=cleanup.enter_context(psycopg.connect(self._url("bench"), autocommit=True)),
                redis=cleanup.enter_context(redis.Redis("127.0.0.1", port)),
                environment=environment,
                cleanup=cleanup,
            )
