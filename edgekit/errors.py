"""The errors that users see. Each message names the cause and the cure."""


class EdgekitError(Exception):
    """Something could not be done. The command line prints the message and exits with status 1."""


class ModelError(EdgekitError):
    """A model cannot be read or converted."""


class DataError(EdgekitError):
    """Calibration, validation or input data cannot be used."""


class BudgetError(EdgekitError):
    """No bundle meets both the accuracy budget and the other requests."""


class BundleError(EdgekitError):
    """A bundle is damaged, foreign or too new."""


class BackendError(EdgekitError):
    """A backend is missing, failed, or built an engine that gives wrong results."""


class InputError(EdgekitError, ValueError):
    """An engine was called with the wrong name, shape or type."""


class StreamError(EdgekitError):
    """A camera loop cannot start or go on: a source, a step or a sink is wrong or has failed."""


def install_line(extra: str) -> str:
    """The cure for a missing library. It names a clone, because the name on PyPI is another project's."""
    return f'in a clone of edgekit, run pip install ".[{extra}]"'
