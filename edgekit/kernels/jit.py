"""From IR to machine code."""

import functools

from llvmlite import binding, ir

from edgekit.kernels.emit import Value
from edgekit.kernels.image import Image
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.linker import link


def new_module() -> Value:
    return ir.Module(context=ir.Context())


def compile_module(module: Value, isa: InstructionSet) -> Image:
    """The emitters write tight code themselves, so only LLVM's back end runs."""
    _start_llvm()
    module.triple = f"{isa.architecture}-unknown-linux-gnu"
    features = ",".join(f"+{feature}" for feature in isa.features)
    machine = binding.Target.from_triple(module.triple).create_target_machine(
        cpu=isa.baseline_cpu, features=features, opt=2, reloc="pic", codemodel="small"
    )
    with binding.create_context() as context, binding.parse_assembly(str(module), context) as parsed:
        parsed.verify()
        return link(machine.emit_object(parsed))


@functools.cache
def _start_llvm() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
