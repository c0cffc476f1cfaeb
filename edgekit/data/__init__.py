"""Samples for calibration, evaluation and checks, and the one implementation of preprocessing."""

from edgekit.data.array_files import save_arrays
from edgekit.data.dataset import Dataset, Sample
from edgekit.data.images import read_image
from edgekit.data.opening import Data, open_dataset, open_inputs
from edgekit.data.preprocessing import Picture, preprocess
from edgekit.data.steps import image_input, resolve_preprocessing
from edgekit.data.synthetic import synthetic_inputs

__all__ = [
    "Data",
    "Dataset",
    "Picture",
    "Sample",
    "image_input",
    "open_dataset",
    "open_inputs",
    "preprocess",
    "read_image",
    "resolve_preprocessing",
    "save_arrays",
    "synthetic_inputs",
]
