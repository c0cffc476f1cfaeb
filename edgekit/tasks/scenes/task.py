"""Scene graphs in `eval`, `run` and `export`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from edgekit.arrays import Array
from edgekit.bundle import Estimate, Manifest
from edgekit.bundle.record import Record
from edgekit.data import Data, Dataset
from edgekit.data.images import find_images, is_image_name
from edgekit.errors import DataError
from edgekit.progress import ProgressDisplay
from edgekit.runtime import Engine
from edgekit.tasks.scenes.annotations import Scene, find_annotations, read_annotations
from edgekit.tasks.scenes.graph import SceneGraph
from edgekit.tasks.scenes.grapher import MIN_SCORE, TOP
from edgekit.tasks.scenes.interface import Interface, Mode
from edgekit.tasks.scenes.recall import RANKS, Recall, find_hits, recalls
from edgekit.tasks.scenes.splits import hold_out
from edgekit.tasks.task import Exam, Report, Result, Run, Scorer, Task, options_of

_JUDGED_RANK = 50
_MOST_JUDGED = 500
_SURE_TRIPLETS = 5
"""Without labels, the gate looks for this many of the source model's best."""


class _EvalOptions(Record):
    mode: Mode | None = None


class _RunOptions(Record):
    top: PositiveInt = TOP
    min_score: Annotated[float, Field(ge=0, le=1)] = MIN_SCORE


class SceneTask(Task):
    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self._interface = Interface.of(manifest)

    def samples(self, data: Data, run: Run) -> Dataset:
        if not isinstance(data, str | PathLike):
            return super().samples(data, run)
        # Export judges by the last samples, so those that training held out go there.
        rest, held_out = hold_out(self._scenes(Path(data)))
        return Dataset.of(_SceneReader(str(data), [*rest, *held_out], self._interface))

    def exam(self, held_out: Dataset) -> Exam | None:
        if not isinstance(held_out.reader, _SceneReader):
            return None
        indices = sorted(index for index, _ in held_out.entries)[-_MOST_JUDGED:]
        return _RecallExam([held_out.reader.scenes[index] for index in indices], self._interface)

    def evaluate(
        self, engine: Engine, data: Path, options: Mapping[str, str], progress: ProgressDisplay
    ) -> Report:
        interface, asked = self._interface, options_of(options, _EvalOptions).mode
        if asked and asked not in interface.modes:
            raise DataError(f"this model does {' and '.join(interface.modes)} only; leave out --set mode")
        scenes = [scene for scene in self._labelled(data, "test") if len(scene.relations)]
        scores = {}
        for mode in [asked] if asked else interface.modes:
            tracked = progress.track(mode, scenes, len(scenes))
            hits = [find_hits(interface.find(engine.run, *interface.given(s, mode)), s) for s in tracked]
            scores[mode] = recalls(hits, len(interface.vocabulary.predicates))
        report = recall_report(scores, len(scenes))
        crowded = sum(len(scene.labels) > interface.slots for scene in scenes)
        if not (crowded and interface.slots):
            return report
        note = f"{crowded} of them have more objects than the model's {interface.slots} slots"
        return Report([*report.rows, ("Note", note)], report.fields)

    def results(
        self, engine: Engine, inputs: Sequence[Path], options: Mapping[str, str], progress: ProgressDisplay
    ) -> Iterator[Result]:
        interface, shown = self._interface, options_of(options, _RunOptions)
        listed = [
            entry for path in inputs for entry in _named(str(path), self._scenes(path, pictures_first=True))
        ]
        for source, scene in progress.track("Running", listed, len(listed)):
            graph = interface.find(engine.run, *interface.given(scene, interface.modes[-1]))
            graph = graph.best(shown.top, shown.min_score)
            text = "; ".join(map(str, graph)) or "no triplets"
            fields = {"triplets": list(map(asdict, graph))}
            yield Result(source, _arrays(graph), text, fields, partial(graph.draw, scene.picture))

    def _labelled(self, data: Path, split: Literal["train", "test"]) -> Sequence[Scene]:
        annotations = read_annotations(data, split)
        annotations.check_vocabulary(self._interface.vocabulary)
        if self._interface.steps and not annotations.has_pictures:
            raise DataError(f"{annotations.path} has no pictures, and this model needs them; add images/")
        return annotations.scenes

    def _scenes(self, path: Path, pictures_first: bool = False) -> Sequence[Scene]:
        """Labelled ones, or else bare pictures."""
        is_labelled = find_annotations(path, "train") and not (pictures_first and path.is_dir())
        if is_labelled or self._interface.steps is None:
            return self._labelled(path, "train")
        pictures = find_images(path) if path.is_dir() else [path] * is_image_name(path)
        if not pictures:
            raise DataError(f"{path} is not a picture, a folder of pictures or a .json file of scenes")
        nothing = np.zeros((0, 4), np.float32), np.zeros(0, np.int64), np.zeros((0, 3), np.int64)
        return [Scene(picture, *nothing) for picture in pictures]


def recall_report(scores: Mapping[Mode, Mapping[str, Estimate]], scenes: int) -> Report:
    """The table gives the interval at K = 50 only. The fields are such as "sgdet_mr50"."""
    flat = {
        f"{mode}_{name}".lower().replace("@", ""): score
        for mode in scores
        for name, score in scores[mode].items()
    }
    rows = [
        (
            f"{mode} {kind}@{'/'.join(map(str, RANKS))}, %",
            " / ".join(f"{found[f'{kind}@{rank}'].value:.1f}" for rank in RANKS)
            + f" (95% interval at 50: {found[f'{kind}@50'].low:.1f} to {found[f'{kind}@50'].high:.1f})",
        )
        for mode, found in scores.items()
        for kind in ("R", "mR")
    ]
    return Report(
        [*rows, ("Scenes", str(scenes))], Report.of(flat, {key: key for key in flat}, scenes).fields
    )


def _named(name: str, scenes: Sequence[Scene]) -> list[tuple[str, Scene]]:
    return [(str(scene.picture or f"{name}[{position}]"), scene) for position, scene in enumerate(scenes)]


def _arrays(graph: SceneGraph) -> dict[str, Array]:
    ends, triplets = graph.relations[:, ::2], graph.relations.copy()
    triplets[:, ::2] = graph.objects.classes[ends]
    boxes = graph.objects.boxes[ends]
    return {"triplets": triplets, "boxes": boxes, "scores": graph.scores, "counts": np.array([len(graph)])}


class _SceneReader:
    has_views, is_ordered, copies = False, True, 1
    labels: Sequence[int] | None = None

    def __init__(self, name: str, scenes: Sequence[Scene], interface: Interface) -> None:
        self.name, self.scenes, self._interface = name, scenes, interface
        self.sources: Sequence[str] = [source for source, _ in _named(name, scenes)]

    def read(self, index: int, view: int) -> dict[str, Array]:
        return self._interface.feed(*self._interface.given(self.scenes[index], self._interface.modes[-1]))[0]

    def check_labels(self, class_count: int) -> None:
        raise DataError(f"{self.name} holds scenes, which have no class")


class _RecallExam:
    def __init__(self, scenes: Sequence[Scene], interface: Interface) -> None:
        labelled = [scene for scene in scenes if len(scene.relations)]
        self._scenes, self._is_labelled, self._interface = labelled or scenes, bool(labelled), interface
        self.name = f"{interface.modes[-1]} R@{_JUDGED_RANK}"
        if not labelled:
            self.name += " of the source's best triplets"

    def __len__(self) -> int:
        return len(self._scenes)

    def attempt(self, run: Run, case: int) -> SceneGraph:
        given = self._interface.given(self._scenes[case], self._interface.modes[-1])
        return self._interface.find(run, *given).best(_JUDGED_RANK)

    def scorer(self, source: Sequence[SceneGraph], judged: Sequence[SceneGraph]) -> Scorer:
        sure = (graph.best(_SURE_TRIPLETS, MIN_SCORE) for graph in source)
        own = [Scene(None, graph.objects.boxes, graph.objects.classes, graph.relations) for graph in sure]
        if not self._is_labelled and not any(len(scene.relations) for scene in own):
            raise DataError("the model finds no triplets in the held-out pictures; give ones like its own")
        hits = list(map(find_hits, judged, self._scenes if self._is_labelled else own))
        return Recall(hits, _JUDGED_RANK, len(self._interface.vocabulary.predicates)).plain
