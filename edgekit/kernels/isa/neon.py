"""Arm NEON with the dot product extension, as in Jetson Orin and Raspberry Pi 5."""

from edgekit.kernels.emit import I8, I32, I64, VOID, Emitter, Value, vector
from edgekit.kernels.isa.base import InstructionSet, Steps


class NeonDot(InstructionSet):
    name = "neon-dot"
    architecture = "aarch64"
    baseline_cpu = "generic"
    features = ("neon", "dotprod")
    lanes = 4
    registers = 32
    register_class = "w"
    pointer_registers = 16
    holds_spans = True

    def dot(self, code: Emitter, sums: Value, steps: Steps) -> Value:
        for activations, weights in steps:
            sums = code.call("llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, weights, activations)
        return sums

    def broadcast_step(self, code: Emitter, span: Value, step: int) -> Value:
        # The dot product can take its four bytes from any part of a register, so one load serves a span.
        return code.cast(code.shuffle([code.load(vector(I32, 4), span)], [step] * 4), I8)

    def eight_bytes(self, code: Emitter, pointer: Value, offset: int) -> Value:
        return code.cast(code.insert(vector(I64, 2)(None), code.load(I64, pointer, offset), 0), I8)

    def pick(self, code: Emitter, source: Value, indices: Value) -> Value:
        return code.call("llvm.aarch64.neon.tbl1.v16i8", source.type, source, indices)

    def round(self, code: Emitter, floats: Value) -> Value:
        return code.call("llvm.aarch64.neon.fcvtns.v4i32.v4f32", vector(I32, 4), floats)

    def pause(self, code: Emitter) -> None:
        # `yield` does nothing on most cores, whereas an instruction barrier takes a while.
        code.call("llvm.aarch64.isb", VOID, I32(15))
