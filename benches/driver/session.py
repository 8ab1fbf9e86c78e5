"""What a scenario works with: sizes, repeats on fresh stages, and the report."""

import operator
import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from .contender import Contender, Shape
from .fleet import Syncfleet
from .stage import Servers, Stage

Case = TypeVar("Case")
Sample = TypeVar("Sample")

RELATIONS = {"at least": operator.ge, "over": operator.gt, "under": operator.lt, "at most": operator.le}
Relation = Literal["at least", "over", "under", "at most"]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 or value == int(value) else f"{value:.2f}"


@dataclass
class Session:
    servers: Servers
    scale: float
    repeats: int
    with_peers: bool
    # Given on the command line, instead of the best of the trials.
    shape: Shape | None
    verdicts: list[str] = field(default_factory=list)

    def size(self, full: int, least: int = 20) -> int:
        return max(least, round(full * self.scale))

    def contenders(self, *peers: type[Contender]) -> list[type[Contender]]:
        return [Syncfleet, *peers] if self.with_peers else [Syncfleet]

    def once(self, measure: Callable[[Stage, Case], Sample], case: Case) -> Sample:
        with self.servers.stage() as stage:
            return measure(stage, case)

    def repeat(
        self, measure: Callable[[Stage, Case], Sample], cases: Sequence[Case]
    ) -> dict[Case, list[Sample]]:
        """The cases take turns, so that a drift of the machine falls on all of them."""
        samples: dict[Case, list[Sample]] = {case: [] for case in cases}
        for _ in range(self.repeats):
            for case in cases:
                samples[case].append(self.once(measure, case))
        return samples

    def best(self, name: str, rate: Callable[[Stage, Case], float], settings: Sequence[Case]) -> Case:
        """Tries each setting once, and gives the fastest."""
        if len(settings) == 1:
            return settings[0]
        rates = {setting: self.once(rate, setting) for setting in settings}
        self.note(f"trials of {name}: " + ", ".join(f"{key} {value:,.0f}/s" for key, value in rates.items()))
        return max(rates, key=rates.__getitem__)

    def note(self, text: str) -> None:
        print(f"  {text}")
        sys.stdout.flush()

    def figure(self, label: str, samples: Iterable[float], unit: str) -> float:
        """Prints the median beside the samples, and gives it."""
        values = list(samples)
        median = statistics.median(values)
        spread = ", ".join(map(number, values)) if len(values) > 1 else "measured once"
        self.note(f"{label:<52} {number(median):>10} {unit:<10} ({spread})")
        return median

    def judge(self, label: str, value: float, relation: Relation, target: float, unit: str) -> None:
        verdict = "met" if RELATIONS[relation](value, target) else "MISSED"
        line = f"{verdict:<6} {label}: {number(value)} {unit} (target: {relation} {target:g})"
        self.verdicts.append(line)
        self.note(line)
