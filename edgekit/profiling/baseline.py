"""Holding a report to the figures of an earlier one."""

import codecs
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from pydantic import ValidationError

from edgekit.bundle.record import Record, first_problem
from edgekit.errors import EdgekitError
from edgekit.profiling.records import FORMAT_VERSION, Check, Machine, Result, Summary
from edgekit.profiling.report import Report

METRICS: dict[str, Callable[[Result], float | None]] = {
    "p50": lambda result: result.latency.p50_ms if result.latency else None,
    "p90": lambda result: result.latency.p90_ms if result.latency else None,
    "p99": lambda result: result.latency.p99_ms if result.latency else None,
    "energy": lambda result: result.energy.mj_per_call if result.energy else None,
    "watts": lambda result: result.energy.mean_watts if result.energy else None,
    "load": lambda result: result.startup.load_ms if result.startup else None,
    "memory": lambda result: result.startup.peak_memory_bytes if result.startup else None,
}
DEFAULT_LIMIT_PERCENT = 10.0

_FROM_THE_SENSOR = {"energy", "watts"}


class _Version(Record):
    format_version: int


@dataclass(frozen=True)
class Baseline:
    path: Path
    summary: Summary
    limits: Mapping[str, float]

    @classmethod
    def open(cls, path: str | PathLike[str] | None, limits: Mapping[str, float] | None) -> "Baseline | None":
        for metric, percent in (limits or {}).items():
            if metric not in METRICS or not (isinstance(percent, int | float) and math.isfinite(percent)):
                raise EdgekitError(
                    f"the limit is {metric}={percent!r}, "
                    f"expected a percentage for one of {', '.join(METRICS)}"
                )
        if path is None:
            if limits:
                raise EdgekitError("a limit needs a baseline; save one with edgekit profile FILE --json")
            return None
        summary = _read(Path(path))
        usual = "p50" if summary.results[0].latency else "watts"
        return cls(Path(path), summary, limits or {usual: DEFAULT_LIMIT_PERCENT})

    def require_comparable(
        self, machine: Machine | None, rate_hz: float | None, names: Sequence[str]
    ) -> None:
        """Before any time is spent on measuring."""
        then, now = (each.power_mode if each else None for each in (self.summary.machine, machine))
        if then != now:
            raise EdgekitError(
                f"the baseline {self.path} is from another power mode: {then or 'unknown'} then, and "
                f"{now or 'unknown'} now; go back to it, or record a new baseline"
            )
        for earlier in self._counterparts(names):
            if (earlier_hz := earlier.pacing.rate_hz if earlier.pacing else None) != rate_hz:
                pace = f"at {earlier_hz:g} Hz" if earlier_hz else "back to back"
                raise EdgekitError(
                    f"the baseline {self.path} was timed {pace}; do the same, or record a new one"
                )
            for metric in self.limits:
                if not METRICS[metric](earlier):
                    raise EdgekitError(
                        f"the baseline {self.path} has no {metric} for {earlier.name}; leave that limit out"
                    )

    def judge(self, report: Report) -> Report:
        pairs = list(
            zip(self._counterparts([now.name for now in report.results]), report.results, strict=True)
        )
        then, now = (each.sensor and each.sensor.rails for each in (self.summary, report))
        if now and then != now and self.limits.keys() & _FROM_THE_SENSOR:
            raise EdgekitError(
                f"the baseline {self.path} summed the rails {then}, and this run {now}; "
                "choose the same --sensor, or record a new baseline"
            )
        checks = tuple(
            _check(metric, limit, *pair) for pair in pairs for metric, limit in self.limits.items()
        )
        notes = [note for pair in pairs if (note := _other_backend(*pair))]
        if self.summary.machine and report.machine and self.summary.machine.name != report.machine.name:
            notes.append(f"The baseline is from another machine: {self.summary.machine.name}.")
        return report.model_copy(update={"checks": checks, "notes": (*report.notes, *notes)})

    def _counterparts(self, names: Sequence[str]) -> list[Result]:
        """By name, unless there is only one on each side."""
        earlier = {result.name: result for result in self.summary.results}
        if len(names) == len(earlier) == 1:
            return list(earlier.values())
        if missing := [name for name in names if name not in earlier]:
            raise EdgekitError(
                f"the baseline {self.path} has {', '.join(earlier)}, but not {', '.join(missing)}; "
                "use the same file names, or record a new baseline"
            )
        return [earlier[name] for name in names]


def _read(path: Path) -> Summary:
    try:
        text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        if (version := _Version.model_validate_json(text).format_version) != FORMAT_VERSION:
            raise EdgekitError(
                f"the baseline {path} has format {version}, and this edgekit reads {FORMAT_VERSION}; "
                "record a new baseline"
            )
        return Summary.model_validate_json(text)
    except OSError as error:
        raise EdgekitError(f"cannot read the baseline {path}: {error.strerror}") from error
    except ValidationError as error:
        raise EdgekitError(
            f"{path} is not a profile ({first_problem(error)}); save one with edgekit profile FILE --json"
        ) from error


def _check(metric: str, limit: float, earlier: Result, result: Result) -> Check:
    """A figure that could not be measured fails: a sensor that breaks must not turn CI green."""
    then, now = METRICS[metric](earlier), METRICS[metric](result)
    assert then, "require_comparable has seen to that"
    change = None if now is None else 100 * (now / then - 1)
    return Check(
        name=result.name,
        metric=metric,
        baseline=then,
        value=now,
        change_percent=change,
        limit_percent=limit,
        passed=change is not None and change <= limit,
    )


def _other_backend(earlier: Result, result: Result) -> str | None:
    then, now = (each.model and (each.model.backend, each.model.threads) for each in (earlier, result))
    if then and now and then != now:
        return f"In the baseline, {earlier.name} ran on {then[0]} with threads={then[1]}."
    return None
