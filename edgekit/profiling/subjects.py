"""From what a caller passes to `profile`, to named engines with their inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from edgekit.arrays import Array
from edgekit.bundle import Manifest, open_bundle
from edgekit.data import open_inputs, synthetic_inputs
from edgekit.errors import BackendError, EdgekitError, InputError
from edgekit.profiling.records import ModelFacts, Startup
from edgekit.profiling.startup import startup_here
from edgekit.runtime import Engine

File: TypeAlias = str | PathLike[str]
Model: TypeAlias = Engine | File
Models: TypeAlias = Model | Sequence[Model] | Mapping[str, Model]
Inputs: TypeAlias = Array | Mapping[str, Array] | File | None


@dataclass(frozen=True, eq=False)
class Subject:
    name: str
    engine: Engine
    inputs: Mapping[str, Array]
    manifest: Manifest
    startup: Startup

    @classmethod
    def of(cls, name: str, engine: Engine, inputs: Inputs) -> "Subject":
        """Makes the first call, which shows whether the inputs will do."""
        arrays = _arrays(engine, inputs)
        try:
            startup = startup_here(engine, arrays)
        except BackendError as error:
            cure = (
                "; synthetic inputs may not suit it, so give real ones with --input" if inputs is None else ""
            )
            raise BackendError(f"cannot profile {name}: {error}{cure}") from error
        return cls(name, engine, arrays, _with_layers(engine), startup)

    def call(self) -> Callable[[], object]:
        """As a user's loop calls it, so that nothing of ours is inside the timer."""
        return partial(self.engine, *(self.inputs[spec.name] for spec in self.engine.inputs))

    def facts(self) -> ModelFacts:
        engine, manifest = self.engine, self.manifest
        return ModelFacts(
            backend=engine.backend,
            threads=engine.threads,
            inputs={name: np.shape(array) for name, array in self.inputs.items()},
            size_bytes=engine.path.stat().st_size if engine.path and engine.path.exists() else None,
            macs=sum(layer.macs for layer in manifest.layers) or None,
            sparse_share=manifest.sparse_share if manifest.layers else None,
            accuracy=manifest.accuracy,
        )


def by_name(models: Models) -> dict[str, Model]:
    """Unless they come with names, by the shortest kind of name that tells them apart."""
    given = list(models.values()) if isinstance(models, Mapping) else models
    listed: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    if not listed or not all(isinstance(model, Engine | str | PathLike) for model in listed):
        raise EdgekitError("profile takes an engine from edgekit.load, a file, or a list or dict of them")
    paths = [Path(model.path or "model" if isinstance(model, Engine) else model) for model in listed]
    choices = [
        list(map(str, models)) if isinstance(models, Mapping) else [path.name for path in paths],
        [str(Path(*path.parts[-2:])) for path in paths],
        [f"{path.name} ({number})" for number, path in enumerate(paths, 1)],
    ]
    names = next(choice for choice in choices if len(set(choice)) == len(listed))
    return dict(zip(names, listed, strict=True))


def _arrays(engine: Engine, given: Inputs) -> Mapping[str, Array]:
    steps = engine.manifest.preprocessing
    if given is None:
        return synthetic_inputs(engine.inputs, steps)
    if isinstance(given, str | PathLike):
        return next(iter(open_inputs([Path(given)], engine.inputs, steps)[0])).inputs
    if isinstance(given, Mapping):
        return given
    if len(engine.inputs) != 1:
        raise InputError(f"give the inputs as a dict with the keys {[spec.name for spec in engine.inputs]}")
    return {engine.inputs[0].name: given}


def _with_layers(engine: Engine) -> Manifest:
    """A plain ONNX model's manifest lists none."""
    if engine.manifest.layers or not (engine.path and engine.path.exists()):
        return engine.manifest
    from edgekit.bundle.layers import stored_layers  # Importing onnx is slow.

    return engine.manifest.model_copy(update={"layers": stored_layers(open_bundle(engine.path))})
