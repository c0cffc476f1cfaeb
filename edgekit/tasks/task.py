"""How a kind of model plugs its own data, scores and printing into `eval`, `run` and `export`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar

from PIL.Image import Image
from pydantic import ValidationError

from edgekit.arrays import Array
from edgekit.bundle import Estimate, Manifest
from edgekit.bundle.record import Record, first_problem
from edgekit.data import Data, Dataset, open_dataset
from edgekit.errors import EdgekitError, ModelError
from edgekit.progress import ProgressDisplay
from edgekit.runtime import Engine

Fields = TypeVar("Fields", bound=Record)

Run: TypeAlias = Callable[[dict[str, Array]], dict[str, Array]]
"""One call of a model, by name, as `Engine.run` makes it."""
Scorer: TypeAlias = Callable[[Sequence[int]], float]
"""The score of the cases at these positions."""
Draw: TypeAlias = Callable[[], Image]


@dataclass(frozen=True)
class Report:
    """What `edgekit eval` prints."""

    rows: Sequence[Sequence[str]]
    """A title and a value each."""
    fields: Mapping[str, Any]
    """For --json, so with no NaN and no NumPy types."""
    draw: Draw | None = None

    @classmethod
    def of(cls, scores: Mapping[str, Estimate], titles: Mapping[str, str], samples: int) -> "Report":
        """The usual report. `titles` is by the keys of `scores`."""
        rows = [(titles[key], str(score)) for key, score in scores.items()]
        values = {key: score.value for key, score in scores.items()}
        intervals = {f"{key}_interval": [score.low, score.high] for key, score in scores.items()}
        return cls([*rows, ("Samples", str(samples))], {"samples": samples, **values, **intervals})


@dataclass(frozen=True)
class Result:
    """What `edgekit run` found in one input."""

    source: str
    arrays: dict[str, Array]
    """For --output, which joins each along its first axis."""
    text: str = ""
    fields: Mapping[str, Any] = field(default_factory=dict)
    draw: Draw | None = None


class Exam(Protocol):
    """What the export gate holds a model to: a score in points, of which higher is better."""

    @property
    def name(self) -> str: ...

    def __len__(self) -> int:
        """The number of cases, such as pictures, dialogues or episodes."""

    def attempt(self, run: Run, case: int) -> Any:
        """As much as the score needs of one case. It may call `run` many times, and threads share it."""

    def scorer(self, source: Sequence[Any], judged: Sequence[Any]) -> Scorer:
        """From each case's attempt by the source model and by the judged one."""


class Task(ABC):
    """Made from the manifest alone, because export has no engine yet."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest

    def samples(self, data: Data, run: Run) -> Dataset:
        """Model inputs from --calib or --val. `run` is the source model, for inputs that depend on it."""
        manifest = self.manifest
        return open_dataset(data, manifest.inputs, manifest.preprocessing, manifest.class_names)

    def exam(self, held_out: Dataset) -> Exam | None:
        """`held_out` is part of what `samples` gave, with its reader. None holds outputs to --max-error."""
        return None

    @abstractmethod
    def evaluate(
        self, engine: Engine, data: Path, options: Mapping[str, str], progress: ProgressDisplay
    ) -> Report: ...

    def results(
        self, engine: Engine, inputs: Sequence[Path], options: Mapping[str, str], progress: ProgressDisplay
    ) -> Iterator[Result] | None:
        """None leaves `edgekit run` to feed pictures or arrays, and to print the outputs as they are."""
        return None


def settings_of(manifest: Manifest, name: str, kind: type[Fields]) -> Fields:
    """Raises unless the model says that it does the task of that name."""
    model = manifest.source or "this model"
    if manifest.task is None or manifest.task.name != name:
        raise ModelError(f"{model} is not a {name} model; make one with `edgekit train`")
    try:
        return kind.model_validate(manifest.task.settings)
    except ValidationError as error:
        raise ModelError(f"the {name} settings of {model} are wrong: {first_problem(error)}") from error


def options_of(options: Mapping[str, str], kind: type[Fields]) -> Fields:
    """Reads the user's --set NAME=VALUE. `Record` itself is the kind that takes none."""
    if unknown := sorted(options.keys() - kind.model_fields.keys()):
        known = ", ".join(kind.model_fields) or "none"
        raise EdgekitError(f"--set {unknown[0]} is not an option for this model, which takes {known}")
    try:
        return kind.model_validate(options)
    except ValidationError as error:
        raise EdgekitError(f"--set {first_problem(error)}") from error
