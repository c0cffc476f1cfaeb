"""AVX-512 VNNI, AVX-VNNI and AVX2."""

import functools
from collections.abc import Sequence

from edgekit.kernels.emit import I8, I16, I32, VOID, Emitter, Value, filled, vector
from edgekit.kernels.isa.base import InstructionSet, Steps

_CURRENT_ROUNDING = 4


class Avx2(InstructionSet):
    name = "avx2"
    architecture = "x86_64"
    baseline_cpu = "x86-64-v3"
    features: tuple[str, ...] = ("avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe")
    lanes = 8
    registers = 16
    register_class = "v"
    pointer_registers = 10
    short_sums = True
    multiplies_shorts = True

    def _intrinsic(self, operation: str) -> str:
        return f"llvm.x86.avx2.{operation}"

    def dot(self, code: Emitter, sums: Value, steps: Steps) -> Value:
        products = (code.call("llvm.x86.avx2.pmadd.ub.sw", vector(I16, 16), *step) for step in steps)
        pairs = functools.reduce(code.ir.add, products)
        return code.ir.add(sums, code.call("llvm.x86.avx2.pmadd.wd", sums.type, pairs, filled(pairs, 1)))

    def dot_shorts(self, code: Emitter, sums: Value, first: Value, second: Value) -> Value:
        operands = code.cast(first, I16), code.cast(second, I16)
        return code.ir.add(sums, code.call("llvm.x86.avx2.pmadd.wd", sums.type, *operands))

    def pick(self, code: Emitter, source: Value, indices: Value) -> Value:
        return code.call(self._intrinsic("pshuf.b"), source.type, source, indices)

    def split_indices(self, code: Emitter, packed: Value) -> tuple[Value, Value]:
        # The shuffle ignores bits 4 to 6, and indices below 8 leave bit 7 clear: nothing needs masking.
        words = code.cast(packed, I16)
        return packed, code.cast(code.ir.lshr(words, filled(words, 4)), I8)

    def round(self, code: Emitter, floats: Value) -> Value:
        return code.call("llvm.x86.avx.cvt.ps2dq.256", vector(I32, 8), floats)

    def pause(self, code: Emitter) -> None:
        code.call("llvm.x86.sse2.pause", VOID)

    def narrow(self, code: Emitter, four: Sequence[Value]) -> Value:
        words = vector(I16, 2 * self.lanes)
        halves = [code.call(self._intrinsic("packssdw"), words, *pair) for pair in (four[:2], four[2:])]
        packed = code.call(self._intrinsic("packsswb"), vector(I8, 4 * self.lanes), *halves)
        # Packing works within each 16 bytes, which leaves the four sources interleaved.
        order = [4 * part + source for source in range(4) for part in range(self.lanes // 4)]
        return code.cast(code.shuffle([code.cast(packed, I32)], order), I8)


class AvxVnni(Avx2):
    name = "avx-vnni"
    features = (*Avx2.features, "avxvnni")
    unsigned_activations = True
    short_sums = False

    def dot(self, code: Emitter, sums: Value, steps: Steps) -> Value:
        for step in steps:
            operands = (code.cast(operand, I8) for operand in step)
            sums = code.call(f"llvm.x86.avx512.vpdpbusd.{32 * self.lanes}", sums.type, sums, *operands)
        return sums

    def dot_shorts(self, code: Emitter, sums: Value, first: Value, second: Value) -> Value:
        operands = code.cast(first, I16), code.cast(second, I16)
        return code.call(f"llvm.x86.avx512.vpdpwssd.{32 * self.lanes}", sums.type, sums, *operands)


class Avx512Vnni(AvxVnni):
    name = "avx512-vnni"
    features = (*Avx2.features, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni")
    lanes = 16
    registers = 32

    def _intrinsic(self, operation: str) -> str:
        return f"llvm.x86.avx512.{operation}.512"

    def round(self, code: Emitter, floats: Value) -> Value:
        integers = vector(I32, 16)
        arguments = floats, integers(None), I16(-1), I32(_CURRENT_ROUNDING)
        return code.call(self._intrinsic("mask.cvtps2dq"), integers, *arguments)
