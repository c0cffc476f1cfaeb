"""The user's data for a model. For one with state, a recording gets the states that it leads to."""

import numpy as np

from edgekit.data import Data, Dataset, open_dataset
from edgekit.data.array_reader import ArrayReader
from edgekit.export.examples import arrays_in
from edgekit.export.sources import Source
from edgekit.tasks.recurrent import Carrier
from edgekit.tasks.registry import task_of

_MOST_STEPS = 16384
_MOST_BYTES = 512 << 20


def open_data(data: "Data | None", source: Source) -> Dataset | None:
    if data is None:
        return None
    if source.task:
        return task_of(source.manifest).samples(data, source.runner())
    if not source.state or source.state.keys() <= arrays_in(data).keys():
        return open_dataset(data, source.inputs, source.preprocessing, source.class_names)
    recorded = [spec for spec in source.inputs if spec.name not in source.state]
    return _with_states(source, open_dataset(data, recorded, source.preprocessing))


def _with_states(source: Source, recording: Dataset) -> Dataset:
    """Takes the samples as steps in time, and adds to each the state that the source has then."""
    carrier, calls, size = Carrier(source.runner(), source.inputs, source.state), [], 0
    for sample in recording.select(range(min(len(recording), _MOST_STEPS))):
        calls.append(sample.inputs | carrier.state)
        carrier(sample.inputs)
        size += sum(array.nbytes for array in calls[-1].values())
        if size > _MOST_BYTES:
            break
    arrays = {name: np.stack([call[name] for call in calls]) for name in calls[0]}
    reader = ArrayReader(recording.reader.name, arrays, source.inputs)
    reader.is_ordered, reader.sources = True, recording.sources[: len(calls)]
    reader.labels = recording.reader.labels and recording.reader.labels[: len(calls)]
    return Dataset.of(reader)
