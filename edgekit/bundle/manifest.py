"""The schema of manifest.json."""

from typing import Annotated, Literal, TypeAlias

from pydantic import (
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from edgekit.bundle.record import Record
from edgekit.bundle.tensors import TensorSpec

FORMAT_VERSION = 1
GREATEST_SIDE = 16384
_GREATEST_FLOAT32 = 3.4e38
LEAST_STEPS, MOST_STEPS = 2, 16
"""Of a spiking network. With more, float32 would round away the last spikes."""

Side: TypeAlias = Annotated[int, Field(ge=1, le=GREATEST_SIDE)]
BoxFormat: TypeAlias = Literal["yolo", "yolov5", "end2end", "ssd", "detr", "rtdetr"]


class Preprocessing(Record):
    """How a picture becomes the model's input: fit it to the size, then `(pixel * scale - mean) / std`."""

    # Ignoring a step that a newer version added would feed the model wrong values.
    model_config = ConfigDict(extra="forbid")

    height: Side
    width: Side
    fit: Literal["crop", "stretch", "letterbox"]
    color: Literal["rgb", "bgr", "gray"]
    scale: PositiveFloat
    """Multiplies pixel values of 0 to 255."""
    mean: tuple[float, ...] = (0.0,)
    std: tuple[PositiveFloat, ...] = (1.0,)
    crop_fraction: Annotated[float, Field(ge=0.1, le=1)] = 1.0
    """The share of the short side that a centre crop keeps."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    letterbox_fill: Annotated[int, Field(ge=0, le=255)] = 114
    layout: Literal["nchw", "nhwc"] = "nchw"

    @model_validator(mode="after")
    def _statistics_are_usable(self) -> "Preprocessing":
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, self.channels):
                raise ValueError(f"{name} has {len(values)} values; give one, or one for each channel")
        if (255 * self.scale + max(map(abs, self.mean))) / min(self.std) > _GREATEST_FLOAT32:
            raise ValueError("scale, mean and std give values beyond float32")
        return self

    @property
    def channels(self) -> int:
        return 1 if self.color == "gray" else 3

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """Of one preprocessed picture, with its batch axis."""
        if self.layout == "nchw":
            return 1, self.channels, self.height, self.width
        return 1, self.height, self.width, self.channels


class LayerRecord(Record):
    """What export did to one weight layer, and why. Backends read sparsity from the zeros, not from here."""

    name: str
    op: str
    weight_shape: tuple[NonNegativeInt, ...]
    macs: NonNegativeInt
    precision: Literal["int8", "fp16", "fp32"]
    sparsity: Literal["dense", "2:4", "2:4 paired"]
    sparsity_reason: str = ""
    precision_reason: str = ""


class Estimate(Record):
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} (95% interval {self.low:.2f} to {self.high:.2f})"


class Accuracy(Record):
    """The bundle against its source model, on samples that the solver did not see. Scores are percentages."""

    samples: NonNegativeInt
    sources: NonNegativeInt
    """How many separate files or array rows the samples came from."""
    metric: str | None = None
    """Such as "top-1". None when only output errors were judged."""
    labelled: bool = False
    """Whether `drop` was measured with labels. Otherwise it is an estimate."""
    drop: Estimate | None = None
    max_drop: float | None = None
    source_score: float | None = None
    bundle_score: float | None = None
    agreement: float | None = None
    """How often both models pick the same class."""
    output_errors: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    max_error: float | None = None


class Population(Record):
    """A tensor of spiking neurons. In the graph each holds `lowest` plus its train, read in binary."""

    name: str
    """Of the source model's value that they stand for."""
    output: str
    """The graph's value."""
    lowest: int
    is_signed: bool


class StepAccuracy(Record):
    steps: PositiveInt
    accuracy: Accuracy


class Spiking(Record):
    """Where the graph spikes. Backends need none of it, because the graph holds the closed form."""

    steps: Annotated[int, Field(ge=LEAST_STEPS, le=MOST_STEPS)]
    populations: Annotated[tuple[Population, ...], Field(min_length=1)]
    uncorrected: tuple[StepAccuracy, ...] = ()
    """The source's weights at several numbers of steps, with thresholds for each but no correction."""


class StatedTask(Record):
    """What a model is for, where pictures, classes and boxes do not say it."""

    name: str
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    """Whatever that task needs to feed the model and to read its outputs."""


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    producer: str = ""
    source: str = ""
    """The model's name, without its folder."""
    target: str = "any"
    inputs: tuple[TensorSpec, ...]
    outputs: Annotated[tuple[TensorSpec, ...], Field(min_length=1)]
    preprocessing: Preprocessing | None = None
    class_names: tuple[str, ...] = ()
    box_format: BoxFormat | None = None
    """For a detector, how its outputs hold the boxes."""
    task: StatedTask | None = None
    state: dict[str, str] = Field(default_factory=dict)
    """For each input that is recurrent state, the output that feeds it in the next call."""
    layers: tuple[LayerRecord, ...] = ()
    accuracy: Accuracy | None = None
    spiking: Spiking | None = None
    tolerances: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """For each output, the greatest `compare_runs` error that a right engine shows on the check inputs."""

    @model_validator(mode="after")
    def _names_are_sound(self) -> "Manifest":
        for specs in (self.inputs, self.outputs):
            if len({spec.name for spec in specs}) != len(specs):
                raise ValueError("two inputs or two outputs have the same name")
        inputs, outputs = ({spec.name for spec in specs} for specs in (self.inputs, self.outputs))
        if not (self.state.keys() <= inputs and set(self.state.values()) <= outputs):
            raise ValueError("the state names an input or an output that the model does not have")
        return self

    @property
    def sparse_share(self) -> float:
        """The share of multiply-adds that are in 2:4 layers."""
        total = sum(layer.macs for layer in self.layers)
        return sum(layer.macs for layer in self.layers if layer.sparsity != "dense") / max(total, 1)
