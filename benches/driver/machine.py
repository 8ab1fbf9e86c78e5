"""The hardware and the versions, for the head of the report."""

import importlib.metadata
import json
import os
import platform
import subprocess
from pathlib import Path

from .fleet import binary
from .stage import POSTGRES_SETTINGS, REDIS_SETTINGS, TOOLBOX, postgres_program, redis_server


def _last_line(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).splitlines()[-1].strip()


def _proc_field(file: str, name: str) -> str:
    lines = Path("/proc", file).read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), "unknown")


def _npm_version(package: str) -> str:
    return str(json.loads((TOOLBOX / "node/node_modules" / package / "package.json").read_text())["version"])


def _settings(settings: dict[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items() if value not in ("", "127.0.0.1"))


def stolen_seconds() -> float:
    """For how long a virtual machine's host has kept its cores waiting."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def describe(folder: Path) -> dict[str, str]:
    packages = (f"{name} {_npm_version(name)}" for name in ("bullmq", "graphile-worker", "undici"))
    redis_version = _last_line(redis_server(), "--version").partition(" sha")[0]
    return {
        "CPU": f"{len(os.sched_getaffinity(0))} cores of {_proc_field('cpuinfo', 'model name')}",
        "Memory": f"{int(_proc_field('meminfo', 'MemTotal').split()[0]) / 2**20:.0f} GiB",
        "System": f"{platform.platform()}, load {os.getloadavg()[0]:.2f} at the start",
        "Stores on": f"{_last_line('df', '--output=fstype', folder)}, in {folder.parent}",
        "Redis": f"{redis_version}, {_settings(REDIS_SETTINGS)}",
        "PostgreSQL": f"{_last_line(postgres_program('postgres'), '-V')}, {_settings(POSTGRES_SETTINGS)}",
        "syncfleet": f"{_last_line(binary(), '--version')}, {binary()}",
        "Node.js": f"{_last_line('node', '--version')}, {', '.join(packages)}",
        "Python": f"{platform.python_version()}, dlt {importlib.metadata.version('dlt')}",
    }
