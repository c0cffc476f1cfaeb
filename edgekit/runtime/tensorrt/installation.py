"""Whether TensorRT can be used here, and if not, how to mend that."""

import sys

from edgekit.errors import BackendError
from edgekit.runtime import jetson

LEAST_VERSION = (10, 3)


def unavailable_reason() -> str | None:
    try:
        import tensorrt as trt
    except (ImportError, OSError, RuntimeError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "tensorrt":
            return _why_missing()
        return (
            f"TensorRT is installed but does not load ({error}); it must match the machine's CUDA. "
            "On a Jetson, pip uninstall tensorrt to get JetPack's, and start containers with --runtime nvidia"
        )
    if not hasattr(trt, "__version__"):  # Python imports any folder of that name, for want of the package.
        return _why_missing()
    if tuple(map(int, trt.__version__.split(".")[:2])) < LEAST_VERSION:
        return (
            f"TensorRT is {trt.__version__} and edgekit needs 10.3 or later; "
            "on a Jetson, flash JetPack 6.1 or later"
        )
    from edgekit.runtime.cuda.gpu import open_gpu

    try:
        open_gpu()
    except BackendError as error:
        return str(error)
    return None


def _why_missing() -> str:
    if packages := sorted(jetson.ROOT.glob("usr/lib/python3.*/dist-packages/tensorrt")):
        python = packages[-1].parents[1].name
        if not (jetson.ROOT / f"usr/lib/python3.{sys.version_info.minor}/dist-packages/tensorrt").exists():
            cause = f"is for {python}, and this is Python 3.{sys.version_info.minor}"
        else:
            cause = "is hidden from this environment"
        return (
            f"the system's TensorRT {cause}; "
            f"make the environment with /usr/bin/{python} -m venv --system-site-packages"
        )
    cure = "sudo apt install nvidia-jetpack" if jetson.is_jetson() else "pip install tensorrt"
    return f"TensorRT is not installed; for an NVIDIA GPU, run {cure}"
