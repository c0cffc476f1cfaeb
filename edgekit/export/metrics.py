"""Scores other than top-1 that can drive the gate: a detector's mAP, or the user's own function."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from edgekit.bundle import Preprocessing
from edgekit.bundle.manifest import BoxFormat
from edgekit.calibration.running import Values
from edgekit.data import Dataset
from edgekit.errors import EdgekitError
from edgekit.export.frontends.foreign import first_line
from edgekit.tasks.average_precision import COCO_OVERLAPS, match, mean_average_precision
from edgekit.tasks.box_formats import decode
from edgekit.tasks.box_scores import LEAST_RANKED_SCORE, labelled_pictures
from edgekit.tasks.boxes import Detections
from edgekit.tasks.detection import MIN_SCORE
from edgekit.tasks.task import Scorer

MetricFunction: TypeAlias = Callable[[Sequence[Values], Dataset], float]

_LEAST_TRUE_BOXES = 20
_SURE_SCORE = 2 * MIN_SCORE


class Metric(Protocol):
    """A score in points. Higher is better."""

    @property
    def name(self) -> str: ...

    @property
    def labelled(self) -> bool: ...

    def digest(self, outputs: Values) -> Any:
        """As much of one sample's outputs as the score needs."""

    def scorer(self, source: Sequence[Any], judged: Sequence[Any]) -> Scorer:
        """From each sample's digest in the source model and in the judged one."""

    def why_unusable(self, source: Sequence[Any]) -> str | None: ...


@dataclass(frozen=True)
class UserMetric:
    function: MetricFunction
    data: Dataset
    labelled = True

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "metric")

    def digest(self, outputs: Values) -> Values:
        for array in outputs.values():
            array.flags.writeable = False  # The function is given the same arrays many times.
        return outputs

    def scorer(self, source: Sequence[Values], judged: Sequence[Values]) -> Scorer:
        def score(positions: Sequence[int]) -> float:
            try:
                return float(self.function([judged[at] for at in positions], self.data.select(positions)))
            except Exception as error:  # The user's own code.
                raise EdgekitError(
                    f"the metric '{self.name}' fails ({type(error).__name__}: {first_line(error)}); "
                    "it must take a list of outputs and their samples, and return one number"
                ) from error

        return score

    def why_unusable(self, source: Sequence[Values]) -> str | None:
        if not math.isfinite(self.scorer(source, source)(range(len(source)))):
            raise EdgekitError(
                f"the metric '{self.name}' is NaN or infinite for the source model; correct it"
            )
        return None


class DetectionMetric:
    """COCO's mAP if the pictures have labels. Otherwise the truth is what the source model is sure of."""

    def __init__(
        self, box_format: BoxFormat, steps: Preprocessing, class_names: Sequence[str], data: Dataset
    ) -> None:
        self._format, self._steps = box_format, steps
        self._labels = labelled_pictures(data, class_names)
        self.labelled = self._labels is not None
        self.name = "mAP50-95" if self.labelled else "mAP50"

    def digest(self, outputs: Values) -> Detections:
        return decode(self._format, list(outputs.values()), self._steps, LEAST_RANKED_SCORE)

    def scorer(self, source: Sequence[Detections], judged: Sequence[Detections]) -> Scorer:
        matches = []
        for position, (own, found) in enumerate(zip(source, judged, strict=True)):
            if self._labels is None:
                # A box near the threshold may fall either side of it, and neither is a mistake.
                truth = own.select(own.scores >= MIN_SCORE)
                matches.append(match(found, truth, truth.scores < _SURE_SCORE, COCO_OVERLAPS[:1]))
            else:
                matches.append(self._labels[position].match(found, self._steps))
        return lambda positions: mean_average_precision([matches[position] for position in positions])

    def why_unusable(self, source: Sequence[Detections]) -> str | None:
        if self._labels is None:
            count = sum(int(np.sum(own.scores >= _SURE_SCORE)) for own in source)
        else:
            count = sum(len(picture.truth.classes) for picture in self._labels)
        if count < _LEAST_TRUE_BOXES:
            return f"Judging mAP takes {_LEAST_TRUE_BOXES} held-out objects and there are {count}"
        if self.labelled and not self.scorer(source, source)(range(len(source))):
            return "The source model finds none of the labelled boxes (are the classes numbered alike?)"
        return None
