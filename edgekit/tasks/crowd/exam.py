"""What export calibrates a counter on, and what its gate holds the counter to."""

from collections.abc import Sequence

import numpy as np

from edgekit.arrays import Array
from edgekit.bundle import Preprocessing, TensorSpec
from edgekit.data import Dataset, preprocess, read_image
from edgekit.errors import DataError
from edgekit.tasks.crowd.labels import Scene
from edgekit.tasks.crowd.scores import Counts
from edgekit.tasks.crowd.tiling import find_crowd
from edgekit.tasks.task import Run, Scorer

_LEAST_ERROR = 1.0
"""In percent. A source that is almost exact would make any change look huge."""


class SceneReader:
    """Whole pictures only. Zoomed crops would show heads at sizes that the model never meets."""

    has_views = is_ordered = False
    copies = 1
    labels: Sequence[int] | None = None

    def __init__(self, name: str, scenes: Sequence[Scene], spec: TensorSpec, steps: Preprocessing) -> None:
        self.name, self.scenes, self.spec, self.steps = name, scenes, spec, steps
        self.sources: Sequence[str] = [str(scene.path) for scene in scenes]

    def read(self, index: int, view: int) -> dict[str, Array]:
        return {self.spec.name: preprocess(self.sources[index], self.steps, dtype=self.spec.dtype)}

    def check_labels(self, class_count: int) -> None:
        raise DataError(f"{self.name} holds crowds, which have no classes")


class LabelledExam:
    """The source scores 100, and each point lost is 1% more error."""

    name = "score by MAE"

    def __init__(self, reader: SceneReader, scenes: Sequence[Scene]) -> None:
        self._reader, self._scenes = reader, scenes

    def __len__(self) -> int:
        return len(self._scenes)

    def attempt(self, run: Run, case: int) -> float:
        image = read_image(self._scenes[case].path)
        return find_crowd(run, image, self._reader.spec, self._reader.steps).count

    def scorer(self, source: Sequence[float], judged: Sequence[float]) -> Scorer:
        both = Counts.of(self._scenes, source), Counts.of(self._scenes, judged)

        def score(positions: Sequence[int]) -> float:
            before, after = (counts.select(positions).relative_error() for counts in both)
            return 100 - 100 * (after - before) / max(before, _LEAST_ERROR)

        return score


class AgreementExam:
    """Without labels the source's counts are the truth, and a point is 1% of their mean."""

    name = "agreement of counts"

    def __init__(self, samples: Dataset, domains: Sequence[str]) -> None:
        self._samples, self._domains = samples, np.array(domains)

    def __len__(self) -> int:
        return len(self._samples)

    def attempt(self, run: Run, case: int) -> float:
        (density,) = run(self._samples[case].inputs).values()
        return float(density.sum(dtype=np.float64))

    def scorer(self, source: Sequence[float], judged: Sequence[float]) -> Scorer:
        counts = Counts(self._domains, np.array(source), np.array(judged))
        return lambda positions: 100 - counts.select(positions).relative_error()
