"""Installs the last commit as a stranger would, and uses it outside the checkout, without torch and with it.

    python -m benchmarks.reliability.install python3.10 python3.11 python3.12 python3.13

Give the oldest Python first: it also gets the oldest libraries that pyproject.toml allows, and must run the
bundles that all the others exported. It takes about 16 GB of disk, and fetches a timm model of 47 MB from the
Hugging Face Hub.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from tests.support.bundles import STEPS, save_bundle
from tests.support.graphs import SIDE, GraphBuilder, int8_classifier

ROOT = Path(__file__).parents[2]
GIT_URL = f"git+file://localhost{ROOT}"
NAME = "edgekit-sdk"
JETPACK_6_GLIBC = 35
TIMM_MODEL = "timm:resnet18.a1_in1k"
_OUTSIDE = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
_PICTURES = ("--fit", "stretch", "--color", "rgb", "--scale", "1/255")
_FUSE = ("fuse", "--rgb", "photos", "--nir", "photos", "-o", "out.mp4")


class Environment:
    def __init__(self, python: str, folder: Path, work: Path) -> None:
        self.folder, self._work = folder, work
        subprocess.run([python, "-m", "venv", "--clear", "--without-pip", folder], check=True)

    def install(self, *requirements: str) -> None:
        pip("--python", self.folder / "bin/python", "install", "--no-compile", *requirements)
        assert not list(self.folder.glob("lib/*/site-packages/torch")), "torch came with it"

    def install_linked(self, requirement: str) -> None:
        """uv links files from its cache, where pip would unpack torch's 6 GB again for each Python."""
        options = "--quiet", "--python", self.folder / "bin/python", "--cache-dir", self._work / "uv-cache"
        command = [sys.executable, "-m", "uv", "pip", "install", *options, requirement]
        subprocess.run(command, cwd=self._work, env=_OUTSIDE, check=True)

    def edgekit(self, *arguments: str | Path, status: int = 0) -> str:
        return self.run("edgekit", *arguments, status=status)

    def run(self, program: str, *arguments: str | Path, status: int = 0) -> str:
        variables = _OUTSIDE | {"EDGEKIT_CACHE_DIR": str(self.folder / "cache")}
        command = [self.folder / "bin" / program, *arguments]
        done = subprocess.run(command, cwd=self._work, env=variables, capture_output=True, text=True)
        assert done.returncode == status, f"{command} ended with {done.returncode}:\n{done.stderr}"
        print(f"  ok: {program} {' '.join(map(str, arguments))}", flush=True)
        return done.stderr

    def names_extra(self, extra: str, *arguments: str) -> None:
        message = self.edgekit(*arguments, status=1)
        assert re.search(rf'error: .*pip install "\.\[{extra}\]"\n$', message), message

    def run_and_profile(self, bundle: str) -> None:
        for backend in ("cpu", "onnxruntime"):
            self.edgekit("run", bundle, "photos/0.png", "--backend", backend)
        self.edgekit("profile", bundle, "--seconds", "0.1", "--html", "report.html")


def pip(*arguments: str | Path) -> None:
    command = [sys.executable, "-m", "pip", "--quiet", *arguments]
    subprocess.run(command, cwd=tempfile.gettempdir(), env=_OUTSIDE, check=True)


def oldest_requirements() -> list[str]:
    """The last patch of each lower bound of the base install."""
    return [f"{line.replace('>=', '==')}.*" for line in metadata.requires(NAME) or () if "extra" not in line]


def write_inputs(work: Path) -> None:
    shutil.copy(Path(__file__).with_name("torch_user.py"), work)
    graph = GraphBuilder()
    value = graph.input("image", [1, 3, SIDE, SIDE])
    for channels in (3, 32):
        weights = graph.normal(32, channels, 3, 3, spread=0.1)
        value = graph.node("Relu", graph.node("Conv", value, weights, pads=[1] * 4))
    model = graph.model({value: [1, 32, SIDE, SIDE]})
    model.ir_version = onnx.IR_VERSION  # As the newest onnx writes it, which old runtimes refuse.
    onnx.save(model, work / "net.onnx")
    save_bundle(work / "net.edgekit", int8_classifier(), preprocessing=STEPS)
    (work / "photos").mkdir(exist_ok=True)
    for index in range(8):
        Image.fromarray(graph.random.integers(256, size=(48, 64, 3), dtype=np.uint8)).save(
            work / f"photos/{index}.png"
        )


def journey(environment: Environment, wheel: Path) -> str:
    """Returns the name of the bundle that it exported."""
    environment.install(str(wheel))
    environment.run_and_profile("net.edgekit")
    environment.names_extra("export", "export", "net.onnx", "-o", "none.edgekit")
    environment.names_extra("camera", *_FUSE)
    environment.names_extra("torch", "train", "classifier", "--data", "photos", "-o", "none.onnx")
    pip("--python", environment.folder / "bin/python", "uninstall", "--yes", NAME)
    environment.install(f"{NAME}[camera,export] @ {GIT_URL}")
    environment.names_extra("torch", "export", "timm:resnet18", "-o", "none.edgekit")
    bundle = f"{environment.folder.name}.edgekit"
    budget = "--max-error", "0.5"  # Its weights are random.
    environment.edgekit(
        "export", "net.onnx", "--sparse24", "--calib", "photos", *_PICTURES, *budget, "-o", bundle
    )
    environment.run_and_profile(bundle)
    environment.edgekit(*_FUSE)
    return bundle


def torch_journey(environment: Environment, wheel: Path) -> None:
    environment.install_linked(f"{wheel}[torch]")
    (torch,) = environment.folder.glob("lib/*/site-packages/torch-*.dist-info")
    print(f"  with {torch.stem}", flush=True)
    environment.run("python", "torch_user.py")
    environment.edgekit("export", TIMM_MODEL, "-o", "timm.edgekit")
    environment.edgekit("run", "timm.edgekit", "photos/0.png")


def resolve_for_jetson(wheel: Path, work: Path) -> None:
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, JETPACK_6_GLIBC + 1))]
    platforms = [f"--platform={tag}_aarch64" for tag in tags]
    only_resolve = "--dry-run", "--ignore-installed", "--only-binary=:all:", f"--target={work / 'unused'}"
    pip("install", *only_resolve, "--python-version=3.10", *platforms, f"{wheel}[camera,export,jetpack6]")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pythons", nargs="+")
    parser.add_argument("--folder", type=Path, help="keeps the environments there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        work = (options.folder or Path(temporary)).resolve()
        work.mkdir(parents=True, exist_ok=True)
        pip("wheel", "--no-deps", "--wheel-dir", temporary, GIT_URL)
        (wheel,) = Path(temporary).glob("*.whl")
        write_inputs(work)
        print("Resolving for aarch64 and Python 3.10", flush=True)
        resolve_for_jetson(wheel, work)
        bundles = []
        for number, python in enumerate(options.pythons):
            print(python, flush=True)
            bundles.append(journey(Environment(python, work / f"env{number}", work), wheel))
            torch_journey(Environment(python, work / f"torch{number}", work), wheel)
        print(f"{options.pythons[0]} with {' '.join(oldest_requirements())}", flush=True)
        oldest = Environment(options.pythons[0], work / "oldest", work)
        oldest.install(str(wheel), *oldest_requirements())
        for bundle in bundles:
            oldest.run_and_profile(bundle)
        oldest.edgekit("run", "timm.edgekit", "photos/0.png")
        oldest.edgekit("doctor")


if __name__ == "__main__":
    main()
