"""Labelled scenes: a JSON list of boxes, labels and relations, with `classes.json` beside it."""

from codecs import BOM_UTF8
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, TypeAdapter, ValidationError

from edgekit.arrays import Array
from edgekit.bundle.record import Record, first_problem
from edgekit.errors import DataError

Value = TypeVar("Value")


class Vocabulary(Record):
    """Neither list has a background class."""

    objects: Annotated[tuple[str, ...], Field(min_length=1)]
    predicates: Annotated[tuple[str, ...], Field(min_length=1)]


class _Entry(BaseModel):
    file: str = ""
    width: float | None = None
    """Only says that there should be a picture."""
    boxes: list[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]]
    labels: list[NonNegativeInt]
    relations: list[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]]


@dataclass(frozen=True, eq=False)
class Scene:
    picture: Path | None
    boxes: Array
    """[objects, 4]: corners, in the picture's pixels."""
    labels: Array
    relations: Array
    """[relations, 3]: the subject's box, the predicate and the object's box."""


@dataclass(frozen=True)
class Annotations:
    path: Path
    vocabulary: Vocabulary
    scenes: tuple[Scene, ...]

    @property
    def has_pictures(self) -> bool:
        return self.scenes[0].picture is not None

    def check_vocabulary(self, expected: Vocabulary) -> None:
        if self.vocabulary != expected:
            raise DataError(
                f"the classes.json beside {self.path} has other objects or predicates than the model, or has "
                "them in another order; use the one that the model was trained with"
            )


def find_annotations(data: str | PathLike[str], split: Literal["train", "test"]) -> Path | None:
    """A .json file itself, or a folder's annotations.json or annotations_SPLIT.json."""
    path = Path(data)
    if path.suffix.lower() == ".json":
        return path
    return next(filter(Path.is_file, (path / "annotations.json", path / f"annotations_{split}.json")), None)


def read_annotations(data: str | PathLike[str], split: Literal["train", "test"] = "train") -> Annotations:
    """Repeated relations count once, and those from a box to itself are left out."""
    path = find_annotations(data, split)
    if path is None:
        raise DataError(
            f"{data} is not a .json file of scenes, nor a folder with annotations.json or "
            f"annotations_{split}.json; check the path"
        )
    entries, vocabulary = _parsed(path, list[_Entry]), _parsed(path.with_name("classes.json"), Vocabulary)
    pictures = [_picture(path.parent, entry.file) for entry in entries]
    has_pictures = any(pictures) or any(entry.width for entry in entries)
    scenes = []
    for position, (entry, picture) in enumerate(zip(entries, pictures, strict=True)):
        fault = _fault(entry, vocabulary)
        if has_pictures and picture is None:
            fault = "its picture is neither beside that file nor in images/"
        if fault:
            raise DataError(f"{path}, entry {position} ({entry.file}): {fault}; correct or remove the entry")
        relations = sorted({relation for relation in entry.relations if relation[0] != relation[2]})
        boxes = np.array(entry.boxes, np.float32).reshape(-1, 4)
        labels = np.array(entry.labels, np.int64)
        scenes.append(Scene(picture, boxes, labels, np.array(relations, np.int64).reshape(-1, 3)))
    if not any(len(scene.relations) for scene in scenes):
        raise DataError(f"{path} has no relations; give a file that labels some")
    return Annotations(path, vocabulary, tuple(scenes))


def _parsed(path: Path, kind: type[Value]) -> Value:
    try:
        return TypeAdapter(kind).validate_json(path.read_bytes().removeprefix(BOM_UTF8))
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from error
    except ValidationError as error:
        raise DataError(
            f"{path} is not in the scene graph format ({first_problem(error)}); see docs/scene-graphs.md"
        ) from error


def _picture(folder: Path, name: str) -> Path | None:
    return next(filter(Path.is_file, (folder / "images" / name, folder / name)), None)


def _fault(entry: _Entry, vocabulary: Vocabulary) -> str | None:
    if len(entry.boxes) != len(entry.labels):
        return f"it has {len(entry.boxes)} boxes and {len(entry.labels)} labels"
    if any(right <= left or bottom <= top for left, top, right, bottom in entry.boxes):
        return "a box is empty, or is not [left, top, right, bottom]"
    if max(entry.labels, default=0) >= len(vocabulary.objects):
        return f"a label is past the {len(vocabulary.objects)} objects of classes.json"
    for subject, predicate, target in entry.relations:
        if max(subject, target) >= len(entry.boxes) or predicate >= len(vocabulary.predicates):
            return f"the relation {[subject, predicate, target]} names a box or predicate that does not exist"
    return None
