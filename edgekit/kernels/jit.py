"""From IR to object code, and from object code to something to call."""

import functools

from llvmlite import binding, ir

from edgekit.kernels.emit import Value
from edgekit.kernels.isa import InstructionSet


def new_module(isa: InstructionSet) -> Value:
    module = ir.Module(context=ir.Context())
    module.triple = _triple(isa)
    return module


def compile_module(module: Value, isa: InstructionSet) -> bytes:
    """An ELF object. The emitters write tight code themselves, so only LLVM's back end runs."""
    with binding.create_context() as context, binding.parse_assembly(str(module), context) as parsed:
        parsed.verify()
        return bytes(_target_machine(isa).emit_object(parsed))


class Library:
    """Object code linked into this process. Its addresses are valid for as long as it lives."""

    def __init__(self, object_code: bytes, isa: InstructionSet) -> None:
        # llvmlite's own memory manager keeps code and constants within reach of each other. LLVM's does not.
        self._linker = binding.create_mcjit_compiler(
            binding.parse_assembly(""), _target_machine(isa), use_lmm=True
        )
        self._linker.add_object_file(binding.ObjectFileRef.from_data(object_code))
        self._linker.finalize_object()

    def address(self, function: str) -> int:
        return int(self._linker.get_function_address(function))


def _triple(isa: InstructionSet) -> str:
    return f"{isa.architecture}-unknown-linux-gnu"


def _target_machine(isa: InstructionSet) -> Value:
    _start_llvm()
    features = ",".join(f"+{feature}" for feature in isa.features)
    return binding.Target.from_triple(_triple(isa)).create_target_machine(
        cpu=isa.baseline_cpu, features=features, opt=2, reloc="pic", codemodel="small"
    )


@functools.cache
def _start_llvm() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
