"""`edgekit.profile`: latency, energy and per-layer times, each from a pass of its own."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from edgekit.errors import BackendError
from edgekit.profiling.baseline import Baseline
from edgekit.profiling.budget import Supply, require_positive
from edgekit.profiling.figures import BATCHES, pacing_of, speedup, timing_of
from edgekit.profiling.layers import LayerLog, arithmetic_mj
from edgekit.profiling.recorder import Recorder
from edgekit.profiling.recording import Recording, TimedState, Window, conditions_of
from edgekit.profiling.records import Comparison, Energy, Result, Spikes
from edgekit.profiling.report import Report
from edgekit.profiling.settling import idle_window, settled_window
from edgekit.profiling.startup import startup_in_new_process
from edgekit.profiling.subjects import File, Inputs, Models, Subject, by_name
from edgekit.profiling.sysfs import ROOT
from edgekit.profiling.timer import CallLog, Latency, time_calls
from edgekit.runtime import Engine, load

_GPU_BACKENDS = {"tensorrt", "cuda"}
_WARMUP_SHARE, _MOST_WARMUP_S = 0.2, 2.0
_LAYER_SHARE, _MOST_LAYER_S = 0.5, 3.0
_LAYER_ROUNDS = 3
_SPIKING_NOTE = (
    "Spiking can save energy only on event-driven hardware, not on a CPU or GPU. Its estimates count "
    "operations and memory traffic at 45 nm costs, and are not measurements."
)


def profile(
    models: Models,
    inputs: Inputs = None,
    *,
    seconds: float = 3.0,
    rate_hz: float | None = None,
    layers: bool = True,
    sensor: str = "auto",
    budget_watts: float | None = None,
    battery_wh: float | None = None,
    baseline: File | None = None,
    limits: Mapping[str, float] | None = None,
    backend: str | Sequence[str] = "auto",
    threads: int | None = None,
    host_root: File = ROOT,
    progress: Callable[[str], None] = lambda _: None,
) -> Report:
    """Measures engines or files, and compares each with the first. A dict gives them names.

    `inputs` are one call's arrays, or a file of them; by default they are synthetic. Each model is timed for
    `seconds`, back to back or at `rate_hz`. `backend` and `threads` apply to files. `limits` are the
    percentages by which figures may exceed those of the `baseline`, which is an earlier report's JSON.
    """
    require_positive("the seconds", seconds)
    require_positive("the rate in Hz", rate_hz)
    named, supply, earlier = (
        by_name(models),
        Supply(budget_watts, battery_wh),
        Baseline.open(baseline, limits),
    )
    with ExitStack() as stack:
        subjects = []
        for name, model in named.items():
            progress(f"Loading {name}")
            engine = (
                model if isinstance(model, Engine) else stack.enter_context(load(model, backend, threads))
            )
            subjects.append(Subject.of(name, engine, inputs))
        recorder = stack.enter_context(_recorder(subjects, sensor, Path(host_root)))
        if earlier:
            earlier.require_comparable(recorder.machine, rate_hz, list(named))

        passes = _Passes(subjects, recorder, seconds, rate_hz, progress)
        for subject in subjects:
            if not isinstance(named[subject.name], Engine):
                passes.start_anew(subject)
        passes.time_calls()
        if recorder.sensor:
            passes.meter()
        if layers:
            passes.time_layers()
        passes.count_spikes(is_synthetic=inputs is None)
        report = passes.report(supply)
    return earlier.judge(report) if earlier else report


def _recorder(subjects: Sequence[Subject], sensor: str, root: Path) -> Recorder:
    """A sensor must cover the chip that does the work, for every model."""
    own = {"nvml" if subject.engine.backend in _GPU_BACKENDS else "rapl" for subject in subjects}
    recorder = Recorder(sensor, root, ["ina3221", *own] if len(own) == 1 else ["ina3221"])
    if len(own) > 1 and sensor == "auto" and not recorder.sensor:
        recorder.problems.append("nvml, rapl: neither covers both the CPU and the GPU; profile them apart")
    return recorder


class _Passes:
    def __init__(
        self,
        subjects: Sequence[Subject],
        recorder: Recorder,
        seconds: float,
        rate_hz: float | None,
        progress: Callable[[str], None],
    ) -> None:
        self._subjects, self._recorder, self._progress = subjects, recorder, progress
        self._seconds, self._rate_hz = seconds, rate_hz
        self._startups = {subject: subject.startup for subject in subjects}
        self._latencies: dict[Subject, Latency] = {}
        self._states: dict[Subject, list[TimedState]] = {subject: [] for subject in subjects}
        self._idle: Window | None = None
        self._windows: dict[Subject, Window] = {}
        self._layer_logs: dict[Subject, LayerLog] = {}
        self._spikes: dict[Subject, Spikes] = {}
        self._notes: list[str] = []

    def start_anew(self, subject: Subject) -> None:
        try:
            self._startups[subject] = startup_in_new_process(subject.engine, subject.inputs)
        except BackendError as error:
            self._notes.append(f"{subject.name} did not start in a process of its own: {error}")

    def time_calls(self) -> None:
        """With no sampler running, whose wake-ups would be the tail of a small model's latency."""
        self._progress("Timing calls")
        self._latencies = time_calls(
            {subject: subject.call() for subject in self._subjects},
            seconds=self._seconds,
            rounds=BATCHES,
            warmup_s=min(_WARMUP_SHARE * self._seconds, _MOST_WARMUP_S),
            rate_hz=self._rate_hz,
            after_turn=lambda subject: self._states[subject].append(self._recorder.read_state()),
        )

    def meter(self) -> None:
        """One model at a time, because a slow sensor would blur turns together."""
        with self._recorder.sampling():
            self._progress("Metering idle power")
            self._idle = idle_window(self._recorder)
            for subject in self._subjects:
                self._progress(f"Metering {subject.name}")
                work = self._work(subject.call())
                self._windows[subject] = settled_window(self._recorder, subject.name, work, self._seconds)

    def time_layers(self) -> None:
        self._progress("Timing layers")
        self._layer_logs = {subject: LayerLog(subject) for subject in self._subjects}
        for _ in range(_LAYER_ROUNDS):
            for subject, log in list(self._layer_logs.items()):
                try:
                    log.take_turn(min(_LAYER_SHARE * self._seconds, _MOST_LAYER_S) / _LAYER_ROUNDS)
                except BackendError as error:
                    del self._layer_logs[subject]
                    self._notes.append(f"The layers of {subject.name} were not timed: {error}")

    def count_spikes(self, is_synthetic: bool) -> None:
        for subject in self._subjects:
            path = subject.engine.path
            if subject.manifest.spiking and path and path.exists():
                from edgekit.profiling.spikes import spikes_of  # Importing onnx is slow.

                self._progress(f"Stepping {subject.name} spike by spike")
                self._spikes[subject] = spikes_of(subject)
        if self._spikes:
            self._notes.append(_SPIKING_NOTE)
        if self._spikes and is_synthetic:
            self._notes.append("Spikes were counted on a synthetic input; give a typical one with --input.")

    def report(self, supply: Supply) -> Report:
        windows = [self._idle, *self._windows.values()] if self._idle else []
        recording = self._recorder.recording(windows, list(self._latencies.values()))
        results = [self._result(subject, recording, supply) for subject in self._subjects]
        return Report.of(results, recording, self._notes)

    def _work(self, call: Callable[[], object]) -> Callable[[float], int]:
        def keep_calling(seconds: float) -> int:
            (log := CallLog()).take_turn(call, seconds, self._rate_hz)
            return len(log)

        return keep_calling

    def _result(self, subject: Subject, recording: Recording, supply: Supply) -> Result:
        latency, window = self._latencies[subject], self._windows.get(subject)
        layer_log = self._layer_logs.get(subject)
        layers = layer_log.layers() if layer_log else ()
        energy = self._energy(subject, recording)
        states = self._states[subject] + (recording.states_in(window) if window else [])
        return Result(
            name=subject.name,
            model=subject.facts(),
            latency=timing_of(latency),
            pacing=pacing_of(latency, self._rate_hz) if self._rate_hz else None,
            startup=self._startups[subject],
            energy=energy,
            estimated_arithmetic_mj=arithmetic_mj(layers),
            budget=supply.against(energy),
            conditions=conditions_of(states, is_one_run=False),
            layers=layers,
            layer_pass_call_ms=layer_log.call_ms if layer_log else None,
            spikes=self._spikes.get(subject),
            comparison=None if subject is self._subjects[0] else self._comparison(subject, recording),
        )

    def _energy(self, subject: Subject, recording: Recording) -> Energy | None:
        return recording.energy(self._windows[subject], self._idle) if self._windows else None

    def _comparison(self, subject: Subject, recording: Recording) -> Comparison:
        first = self._subjects[0]
        energies = (self._energy(each, recording) for each in (first, subject))
        first_mj, own_mj = (energy.mj_per_call if energy else None for energy in energies)
        return Comparison(
            speedup=speedup(self._latencies[first], self._latencies[subject]),
            energy_ratio=own_mj / first_mj if first_mj and own_mj else None,
        )
