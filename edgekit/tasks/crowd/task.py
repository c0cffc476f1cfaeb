"""Crowd counting in `edgekit eval`, `run` and `export`."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import NonNegativeFloat

from edgekit.arrays import Array
from edgekit.bundle.record import Record
from edgekit.data import Data, Dataset, open_inputs, read_image
from edgekit.data.array_files import ARRAY_SUFFIXES
from edgekit.data.images import find_images
from edgekit.data.preprocessing import Picture, as_image
from edgekit.data.video_reader import VIDEO_SUFFIXES, VideoReader
from edgekit.errors import DataError
from edgekit.progress import ProgressDisplay
from edgekit.runtime import Engine
from edgekit.tasks.crowd.counter import CrowdCounter, crowd_input
from edgekit.tasks.crowd.exam import AgreementExam, LabelledExam, SceneReader
from edgekit.tasks.crowd.labels import Scene, find_scenes, labelled_scenes
from edgekit.tasks.crowd.scores import Counts
from edgekit.tasks.task import Draw, Exam, Report, Result, Run, Task, options_of

_TITLES = {"mae": "MAE", "rmse": "RMSE", "bias": "Mean error"}
_MOST_SCENES = 128
"""For export. A frame gives each convolution thousands of rows, and takes as long as a batch of photos."""


class Options(Record):
    least_scale: NonNegativeFloat = 0.0


class CrowdTask(Task):
    def samples(self, data: Data, run: Run) -> Dataset:
        if not isinstance(data, str | PathLike) or not Path(data).is_dir():
            return super().samples(data, run)
        scenes = _even_share(find_scenes(Path(data), "train"))
        return Dataset.of(SceneReader(str(data), scenes, *crowd_input(self.manifest)))

    def exam(self, held_out: Dataset) -> Exam:
        reader = held_out.reader
        if not isinstance(reader, SceneReader):
            few = held_out.shuffled().select(range(min(len(held_out), _MOST_SCENES)))
            return AgreementExam(few, [reader.name] * len(few))
        scenes = [reader.scenes[index] for index, _ in held_out.entries]
        if any(scene.heads is None for scene in scenes):
            return AgreementExam(held_out, [scene.domain for scene in scenes])
        return LabelledExam(reader, scenes)

    def evaluate(
        self, engine: Engine, data: Path, options: Mapping[str, str], progress: ProgressDisplay
    ) -> Report:
        counter, scenes = _counter(engine, options), labelled_scenes(data, "test")
        found = [counter(scene.path).count for scene in progress.track("Counting", scenes, len(scenes))]
        rows, domains = [], {}
        for name, counts in Counts.of(scenes, found).by_domain().items():
            report, mean = Report.of(counts.estimates(), _TITLES, len(counts.truth)), counts.truth.mean()
            rows += [(f"{name}: {title}", value) for title, value in report.rows]
            rows.append((f"{name}: Mean count", f"{mean:.1f}"))
            domains[name] = {**report.fields, "mean_count": float(mean)}
        return Report(rows, {"samples": len(scenes), "domains": domains})

    def results(
        self, engine: Engine, inputs: Sequence[Path], options: Mapping[str, str], progress: ProgressDisplay
    ) -> Iterator[Result]:
        if all(path.suffix.lower() in ARRAY_SUFFIXES for path in inputs):
            options_of(options, Record)
            found = open_inputs(inputs, engine.inputs, engine.manifest.preprocessing)
            samples = progress.track("Counting", chain.from_iterable(found), sum(map(len, found)))
            return (_summed(sample.source, engine.run(sample.inputs)) for sample in samples)
        counter = _counter(engine, options)
        frames = [each for path in inputs for each in _frames(path, engine)]
        tracked = progress.track("Counting", frames, len(frames))
        return (_counted(source, as_image(read(), "bgr"), counter) for source, read in tracked)


def _even_share(scenes: Sequence[Scene]) -> list[Scene]:
    """Random ones from each domain in turn, so that a small domain is not left out."""
    taken, turns = Counter[str](), []
    for index in np.random.default_rng(0).permutation(len(scenes)).tolist():
        taken[scenes[index].domain] += 1
        turns.append((taken[scenes[index].domain], index))
    return [scenes[index] for _, index in sorted(turns)[:_MOST_SCENES]]


def _counter(engine: Engine, options: Mapping[str, str]) -> CrowdCounter:
    return CrowdCounter(engine, least_scale=options_of(options, Options).least_scale)


def _frames(path: Path, engine: Engine) -> list[tuple[str, Callable[[], Picture]]]:
    """The name of each picture, or of each frame of a video, and the call that reads it."""
    if path.suffix.lower() in VIDEO_SUFFIXES:
        video = VideoReader(path, engine.inputs, engine.manifest.preprocessing)
        return [(source, partial(video.frame, index)) for index, source in enumerate(video.sources)]
    if files := find_images(path) if path.is_dir() else [path]:
        return [(str(file), partial(read_image, file)) for file in files]
    raise DataError(f"{path} holds no pictures; give a folder that does")


def _counted(source: str, image: Image.Image, counter: CrowdCounter) -> Result:
    crowd = counter(image)
    return _result(source, crowd.count, {}, lambda: Image.fromarray(crowd.heat_map(image, order="rgb")))


def _summed(source: str, outputs: dict[str, Array]) -> Result:
    """Of an array, whose letterbox is not known, so that the whole map counts."""
    (density,) = outputs.values()
    return _result(source, float(density.sum(dtype=np.float64)), outputs)


def _result(source: str, count: float, arrays: dict[str, Array], draw: Draw | None = None) -> Result:
    arrays = {"count": np.array([count], np.float32), **arrays}
    return Result(source, arrays, f"{count:.1f} people", {"count": count}, draw)
