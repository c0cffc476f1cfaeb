"""The true boxes of a folder of pictures, from COCO's JSON or YOLO's text files."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit.arrays import Array
from edgekit.errors import DataError
from edgekit.tasks.boxes import corners


@dataclass(frozen=True, eq=False)
class TrueBoxes:
    shares: Array
    """[count, 4]: corners, as shares of the picture's width and height."""
    classes: Array
    is_crowd: Array

    @classmethod
    def of(cls, rows: Sequence[Sequence[float]]) -> "TrueBoxes":
        """Each row is a class, a centre, a size and a crowd flag."""
        table = np.array(rows, np.float64).reshape(len(rows), 6)
        return cls(corners(table[:, 1:5]), table[:, 0].astype(int), table[:, 5] > 0)


def read_box_labels(
    folder: Path, pictures: Sequence[Path], class_names: Sequence[str]
) -> list[TrueBoxes] | None:
    """For each picture. None if the folder has no labels."""
    folder = folder.absolute()
    beside = [parent / "annotations" / f"instances_{folder.name}.json" for parent in folder.parents[:2]]
    for path in (*sorted(folder.glob("*coco.json")), folder / "annotations.json", *beside):
        if path.is_file():
            return _from_coco(path, pictures, class_names)
    files = [_yolo_file(picture.absolute()) for picture in pictures]
    return [_from_yolo(file) for file in files] if any(files) else None


def _yolo_file(picture: Path) -> Path | None:
    """In the folder `labels` that mirrors `images`, or else beside the picture."""
    head, found, tail = picture.as_posix().rpartition("/images/")
    places = [Path(head or "/", "labels", tail)] if found else []
    return next(filter(Path.is_file, (place.with_suffix(".txt") for place in (*places, picture))), None)


def _from_yolo(path: Path | None) -> TrueBoxes:
    """A picture without a file shows nothing."""
    try:
        lines = [] if path is None else path.read_text("utf-8-sig").splitlines()
        truth = TrueBoxes.of([[*map(float, line.split()), 0] for line in lines if line.strip()])
        if not (np.abs(truth.shares - 0.5) < 1.5).all():
            raise ValueError("coordinates are not shares")
    except (OSError, ValueError) as error:
        raise DataError(
            f"cannot read {path} as YOLO labels; each line must be a class, then a box's centre and size "
            "from 0 to 1"
        ) from error
    return truth


def _from_coco(path: Path, pictures: Sequence[Path], class_names: Sequence[str]) -> list[TrueBoxes]:
    try:
        coco = json.loads(path.read_bytes())
        names = {category["id"]: category["name"] for category in coco["categories"]}
        images = {image["id"]: image for image in coco["images"]}
        rows: dict[object, list[list[float]]] = {key: [] for key in images}
        listed = defaultdict[str, dict[Path, object]](dict)
        for key, image in images.items():
            file = Path(image["file_name"])
            listed[file.name][file] = key
        for note in coco["annotations"]:
            image, name = images[note["image_id"]], names[note["category_id"]]
            if class_names and name not in class_names:
                continue  # The model was never meant to find it.
            label = class_names.index(name) if class_names else sorted(names).index(note["category_id"])
            left, top, width, height = np.divide(note["bbox"], [image["width"], image["height"]] * 2)
            row = [label, left + width / 2, top + height / 2, width, height, note.get("iscrowd", 0)]
            rows[note["image_id"]].append(row)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DataError(f"cannot read {path} as COCO labels ({error!r}); correct or remove it") from error
    return [TrueBoxes.of(rows[_image_id(picture, listed[picture.name], path)]) for picture in pictures]


def _image_id(picture: Path, namesakes: Mapping[Path, object], labels: Path) -> object:
    """Among several listed files of the picture's name, the one whose folders it also has."""
    if len(namesakes) > 1:
        parts = picture.absolute().parts
        fitting = [file for file in namesakes if parts[-len(file.parts) :] == file.parts]
    else:
        fitting = list(namesakes)
    if not fitting:
        raise DataError(f"{labels} does not list {picture}; give only the pictures that it labels")
    return namesakes[max(fitting, key=lambda file: len(file.parts))]
