"""A model that names no task: a detector if it has a box format, and otherwise a classifier."""

from collections.abc import Mapping
from pathlib import Path

from edgekit.bundle.record import Record
from edgekit.progress import ProgressDisplay
from edgekit.runtime import Engine
from edgekit.tasks import box_scores, classification
from edgekit.tasks.task import Report, Task, options_of

_TITLES = {"top1": "Top-1, %", "top5": "Top-5, %", "map50_95": "mAP50-95, %", "map50": "mAP50, %"}


class PlainTask(Task):
    def evaluate(
        self, engine: Engine, data: Path, options: Mapping[str, str], progress: ProgressDisplay
    ) -> Report:
        options_of(options, Record)
        class_count = None if self.manifest.box_format else classification.class_count(engine)
        dataset = self.samples(data, engine.run)
        samples = progress.track("Evaluating", dataset, len(dataset))
        if class_count is None:
            precisions = box_scores.evaluate(engine, dataset, samples)
            scores = dict(zip(("map50_95", "map50"), precisions, strict=True))
        else:
            found = classification.evaluate(engine, samples, dataset.labels(class_count))
            scores = {"top1": found.top1, "top5": found.top5}
        return Report.of(scores, _TITLES, len(dataset))
