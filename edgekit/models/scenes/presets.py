"""The sizes and schedules: the published ones, and ones that train on a CPU."""

from dataclasses import dataclass

from edgekit.models.scenes.detector import DetectorSize
from edgekit.models.scenes.features import FeatureSize
from edgekit.models.scenes.hlnet import HlNetSize
from edgekit.models.scenes.rtpb import EncoderSize, RtpbSize
from edgekit.models.scenes.sparse_stage import SparseSize
from edgekit.training import Schedule


@dataclass(frozen=True)
class Course:
    schedule: Schedule
    batch_size: int


@dataclass(frozen=True)
class Preset:
    height: int
    width: int
    slots: int
    crop: int
    """The side of the squares that the detector trains on."""
    detector: DetectorSize
    reldn: FeatureSize
    rtpb: RtpbSize
    hlnet: HlNetSize
    sparse_rcnn: SparseSize
    courses: dict[str, Course]
    """By the model's name, and "detector"."""


def _adamw(
    steps: int, rate: float, batch_size: int, decay: float = 0.05, sparse_from: float = 0.25
) -> Course:
    schedule = Schedule(
        steps, rate, weight_decay=decay, most_gradient_norm=5, sparse_from=sparse_from, scorings=6
    )
    return Course(schedule, batch_size)


def _sgd(steps: int, rate: float, batch_size: int) -> Course:
    return Course(Schedule(steps, rate, "sgd", 1e-4, most_gradient_norm=5, sparse_from=0.25), batch_size)


_SMALL = FeatureSize(width=96, cells=3, union_cells=3)
_LARGE = FeatureSize(width=4096, cells=7, union_cells=7)

PRESETS = {
    "edge": Preset(
        height=304,
        width=400,
        slots=20,
        crop=160,
        detector=DetectorSize("resnet18.a1_in1k", levels=3, channels=64, cells=5, width=128),
        reldn=_SMALL,
        rtpb=RtpbSize(_SMALL, 32, 64, EncoderSize(2, 64, 4, 16, 128), EncoderSize(1, 64, 2, 32, 128)),
        hlnet=HlNetSize(_SMALL, width=64, layers=3, embedding=32, geometry=64),
        sparse_rcnn=SparseSize(
            queries=80,
            object_queries=20,
            stages=2,
            object_width=64,
            width=64,
            heads=2,
            hidden=128,
            cells=3,
            dynamic=16,
            position=8,
            seeded=True,
            pair_geometry=True,
        ),
        courses={
            "detector": _adamw(2700, 1.5e-3, 12),
            "reldn": _adamw(1500, 2e-3, 8),
            "rtpb": _adamw(1500, 2e-3, 8),
            "hlnet": _adamw(1500, 2e-3, 8),
            "sparse-rcnn": _adamw(1500, 2e-3, 4),
        },
    ),
    "reference": Preset(
        height=608,
        width=1024,
        slots=32,
        crop=512,
        detector=DetectorSize("resnext101_32x8d.tv_in1k", levels=4, channels=256, cells=7, width=4096),
        reldn=FeatureSize(width=1024, cells=7, union_cells=7),
        rtpb=RtpbSize(_LARGE, 200, 128, EncoderSize(4, 512, 8, 64, 2048), EncoderSize(2, 1024, 8, 64, 1024)),
        hlnet=HlNetSize(_LARGE, width=512, layers=5, embedding=200, geometry=128),
        sparse_rcnn=SparseSize(
            queries=300,
            object_queries=100,
            stages=6,
            object_width=1024,
            width=256,
            heads=8,
            hidden=2048,
            cells=7,
            dynamic=64,
            position=64,
        ),
        courses={
            "detector": _adamw(90_000, 1e-4, 8),
            "reldn": _sgd(62_723, 0.01, 8),
            "rtpb": _sgd(18_000, 0.016, 16),
            "hlnet": _sgd(40_000, 0.03, 12),
            "sparse-rcnn": _adamw(80_000, 6.4e-5, 8, decay=1e-4),
        },
    ),
}
