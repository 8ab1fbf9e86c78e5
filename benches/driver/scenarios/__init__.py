"""The scenarios, in the order of a full run. Each one's docstring is its title."""

from collections.abc import Callable

from ..session import Session
from .footprint import idle, memory, waiting
from .latency import latency, retry
from .scaling import growth, linear, rate
from .sync import sync
from .throughput import drain, enqueue, get

SCENARIOS: dict[str, Callable[[Session], None]] = {
    scenario.__name__: scenario
    for scenario in (drain, get, enqueue, sync, latency, retry, memory, waiting, idle, linear, rate, growth)
}
