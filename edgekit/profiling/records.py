"""The schema of a report's JSON. None always means "not measured"."""

from typing import Annotated

from pydantic import Field

from edgekit.bundle import Accuracy, Estimate
from edgekit.bundle.manifest import StepAccuracy
from edgekit.bundle.record import Record

FORMAT_VERSION = 1


class Machine(Record):
    name: str
    system: str
    power_mode: str | None = None


class SensorFacts(Record):
    name: str
    rails: tuple[str, ...]
    """Those that are summed."""
    leaves_out: str
    resolution_s: float

    @property
    def least_window_s(self) -> float:
        """Long enough that the sensor's lag at either end is a small share."""
        return max(3.0, 10 * self.resolution_s)


class Timing(Record):
    calls: int
    p50_ms: float
    p90_ms: float
    p99_ms: float
    max_ms: float
    mean_ms: float
    p50_interval_ms: tuple[float, float] | None
    """95%. None for fewer than ten calls."""
    calls_per_s: float
    """If they were made back to back."""


class Pacing(Record):
    rate_hz: float
    deadlines: int
    missed: int
    response_p99_ms: float
    """From the scheduled time to the result."""
    response_max_ms: float
    response_p999_ms: float | None = None
    most_missed_in_a_row: int | None = None
    """This and the last come from a `Pacer` only."""


class Spread(Record):
    p50_ms: float
    p99_ms: float
    max_ms: float
    mean_ms: float


class Stream(Record):
    """The figures of a camera loop."""

    seconds: float
    frames: int
    frames_per_s: float | None
    frames_without_nir: int
    dropped: int
    dropped_at: dict[str, int]
    """By the stage that was too busy to take them."""
    skipped_at_start: int
    """Live frames that came while the other camera or the engine was starting."""
    damaged: int
    reconnections: int
    clocks: dict[str, str]
    """What each source's timestamps are."""
    age: Spread | None
    age_from: str
    """Either "capture", or "arrival" where the time of capture is not known."""
    skew: Spread | None
    """Between the two frames of a pair, without its sign."""
    stages: dict[str, Spread]
    mj_per_frame: float | None
    notices: tuple[str, ...]


class Startup(Record):
    in_new_process: bool
    """Otherwise the figures are those of the caller's process, with all else that it holds."""
    load_ms: float | None = None
    first_call_ms: float | None = None
    peak_memory_bytes: int | None = None


class Energy(Record):
    window_s: float
    measured_s: float
    """Less than the window if the sensor failed for a time."""
    joules: float
    """Over `measured_s`."""
    mean_watts: float
    peak_watts: float
    idle_watts: float | None = None
    calls: int = 0
    mj_per_call: float | None = None
    mj_per_call_above_idle: float | None = None
    had_settled: bool | None = None
    """Whether power was steady before the window opened. None when nothing waited for that."""


class Span(Record):
    least: float
    greatest: float


class Conditions(Record):
    celsius: Span | None = None
    celsius_per_minute: float | None = None
    """Over the last minute. None for a shorter run."""
    temperature_settled: bool | None = None
    cpu_mhz: Span | None = None
    gpu_mhz: Span | None = None
    throttled_by: tuple[str, ...] | None = None


class Budget(Record):
    budget_watts: float | None = None
    mean_headroom_watts: float | None = None
    peak_headroom_watts: float | None = None
    battery_wh: float | None = None
    battery_hours: float | None = None


class LayerTime(Record):
    name: str
    kernel: str
    ms: float
    macs: int
    gmacs_per_s: float | None
    """Zeros included, so that dense and sparse layers compare."""
    precision: str | None
    weights_2_4: bool
    ran_sparse: bool


class ModelFacts(Record):
    backend: str
    threads: int
    inputs: dict[str, tuple[int, ...]]
    size_bytes: int | None
    macs: int | None
    sparse_share: float | None
    accuracy: Accuracy | None


class SpikeLayer(Record):
    name: str
    neurons: int
    first_step: int
    """On the pipeline's clock."""
    rate: float
    """Spikes for each neuron and step."""
    synaptic_operations: int
    trains: tuple[str, ...]
    """Of a few neurons picked at random, such as "0101"."""


class EnergyEstimate(Record):
    """For one input on an imagined event-driven chip. Not a measurement."""

    network: str
    arithmetic_mj: float
    memory_mj: float

    @property
    def total_mj(self) -> float:
        return self.arithmetic_mj + self.memory_mj


class Spikes(Record):
    """From stepping the profiled input through a spiking model."""

    steps: int
    latency_steps: int
    neurons: int
    spikes_per_neuron: float
    synaptic_operations: int
    real_macs: int
    estimates: tuple[EnergyEstimate, ...]
    exported: StepAccuracy | None
    uncorrected: tuple[StepAccuracy, ...]
    """This and `exported` are as export judged them."""
    layers: tuple[SpikeLayer, ...]


class Comparison(Record):
    """Against the first result."""

    speedup: Estimate
    energy_ratio: float | None


class Result(Record):
    """One model, camera loop, command, block or log."""

    name: str
    model: ModelFacts | None = None
    seconds: float | None = None
    exit_status: int | None = None
    latency: Timing | None = None
    pacing: Pacing | None = None
    stream: Stream | None = None
    startup: Startup | None = None
    energy: Energy | None = None
    estimated_arithmetic_mj: float | None = None
    budget: Budget | None = None
    conditions: Conditions = Conditions()
    layers: tuple[LayerTime, ...] = ()
    layer_pass_call_ms: float | None = None
    """A whole call, timed beside the layers."""
    spikes: Spikes | None = None
    comparison: Comparison | None = None


class Check(Record):
    """One figure against a baseline."""

    name: str
    metric: str
    baseline: float
    value: float | None
    change_percent: float | None
    limit_percent: float
    passed: bool


class Summary(Record):
    format_version: int
    producer: str
    created: str
    machine: Machine | None
    """None for a log, which may come from anywhere."""
    sensor: SensorFacts | None
    sensor_problems: tuple[str, ...] = ()
    results: Annotated[tuple[Result, ...], Field(min_length=1)]
    checks: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()
