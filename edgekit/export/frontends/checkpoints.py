"""Files that torch wrote. Nothing in one is run unless the user trusts it."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch.torch_version import TorchVersion

from edgekit.errors import ModelError
from edgekit.export.frontends.foreign import first_line, quietly
from edgekit.export.frontends.user_code import importable

State: TypeAlias = dict[str, torch.Tensor]

_LEAST_SAFE_TORCH = "2.6"  # Before it, weights_only=True could be bypassed (CVE-2025-32434).
_NESTS = ("state_dict", "model_state_dict", "model")
_WRAPPERS = ("module.", "_orig_mod.", "model.")  # DataParallel, torch.compile and Lightning.
_ASP_MASK = "_mma_mask"
_NAMES_SHOWN = 3


def read_module(path: Path, trust_pickle: bool) -> Any:
    """A TorchScript or pickled module. Any other checkpoint is answered with what to do."""
    if _is_ultralytics(path):
        raise ModelError(
            f"{path} is an Ultralytics checkpoint; run `yolo export model={path} format=onnx`, "
            f"and then export {path.with_suffix('.onnx')}"
        )
    is_script = any(name.endswith("/constants.pkl") for name in _members(path))
    if not is_script and _tensors_in(_plain_contents(path)):
        raise ModelError(
            f"{path} holds weights but no model; run `edgekit export model.py:factory --weights {path}`, "
            f"where factory() returns the module, or `edgekit export timm:NAME --weights {path}`"
        )
    if not trust_pickle:
        kind = "TorchScript" if is_script else "a pickle, or damaged"
        raise ModelError(
            f"{path} is {kind}, and opening it could run any code; if you trust it, add --trust-pickle"
        )
    try:
        with quietly(), importable(Path.cwd()), importable(path.parent):
            if is_script:
                return torch.jit.load(path, map_location="cpu").float()  # type: ignore[no-untyped-call]
            loaded = torch.load(path, map_location="cpu", weights_only=False)
    except Exception as error:  # A pickle can raise anything.
        raise ModelError(
            f"cannot load {path} ({first_line(error)}); "
            "a pickled module needs the code of its class, so export from the folder that has it"
        ) from error
    module = loaded.get("model") if isinstance(loaded, Mapping) else loaded
    if not isinstance(module, torch.nn.Module):
        raise ModelError(f"{path} holds a {type(loaded).__name__} and no module; save the module itself")
    return module.float()


def read_program(path: Path) -> torch.export.ExportedProgram:
    try:
        with quietly():
            return torch.export.load(path)
    except Exception as error:
        raise ModelError(
            f"cannot load {path} ({first_line(error)}); "
            f"write it with torch.export.save in this version of torch, {torch.__version__}"
        ) from error


def read_state(path: Path) -> State:
    """With pruning masks applied, as `torch.nn.utils.prune` and ASP leave them."""
    state = _tensors_in(_plain_contents(path))
    if not state:
        raise ModelError(
            f"cannot read {path} as plain weights; write it with torch.save(model.state_dict(), path), "
            "or as safetensors"
        )
    for name in list(state):
        stem = name.removesuffix("_orig")
        if stem != name and f"{stem}_mask" in state:
            state[stem] = state.pop(name) * state.pop(f"{stem}_mask")
        elif name.endswith(_ASP_MASK):
            owner, dot, mask = name.rpartition(".")
            masked = owner + dot + mask.removeprefix("__").removesuffix(_ASP_MASK)
            state[masked] = state[masked] * state.pop(name)
    return state


def load_state(module: torch.nn.Module, state: State, path: Path) -> None:
    """Every weight must be there: one that stayed random would spoil the model unseen."""
    wanted = module.state_dict()
    for prefix in _WRAPPERS * 2:
        if state.keys() != wanted.keys() and all(name.startswith(prefix) for name in state):
            state = {name.removeprefix(prefix): tensor for name, tensor in state.items()}
    problems = {
        "has another shape for": [n for n in wanted if n in state and state[n].shape != wanted[n].shape]
    }
    if not any(problems.values()):
        missing, unexpected = module.load_state_dict(state, strict=False)
        problems = {"lacks": missing, "also holds": unexpected}
    found = [f"{verb} {_listed(names)}" for verb, names in problems.items() if names]
    if found:
        raise ModelError(f"{path} {', and '.join(found)}; build the model as it was built for training")


def _listed(names: list[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def _members(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:
        return []


def _is_ultralytics(path: Path) -> bool:
    """By the classes that its pickle names, which are read and not imported."""
    try:
        classes = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    except Exception:  # Not a zipped pickle.
        return False
    return any(name.startswith(("ultralytics.", "models.yolo.")) for name in classes)


def _plain_contents(path: Path) -> object:
    """None if the file holds more than tensors and plain values."""
    if TorchVersion(torch.__version__) < _LEAST_SAFE_TORCH and path.suffix != ".safetensors":
        raise ModelError(
            f"this torch cannot open {path} safely; use safetensors, or torch {_LEAST_SAFE_TORCH}"
        )
    try:
        if path.suffix == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        with quietly():
            return torch.load(path, map_location="cpu", weights_only=True)
    except ImportError:
        raise
    except Exception:  # Each kind of damage has an error of its own.
        return None


def _tensors_in(contents: object) -> State:
    if not isinstance(contents, Mapping):
        return {}
    if nest := next((key for key in _NESTS if isinstance(contents.get(key), Mapping)), None):
        return _tensors_in(contents[nest])
    return {name: value for name, value in contents.items() if isinstance(value, torch.Tensor)}
