"""x86 instructions newer than AVX2, spelt out from the vendors' manuals in plain vector arithmetic."""

from edgekit.kernels.emit import I8, I32, Emitter, filled, vector
from edgekit.kernels.isa.x86 import Avx2


def as_portable(isa):
    """The same instruction set, but its code needs only AVX2."""

    def with_portable_calls(name):
        def method(self, code, *arguments):
            code.call = lambda *call: _call(code, *call)
            return getattr(type(isa), name)(self, code, *arguments)

        return method

    methods = {name: with_portable_calls(name) for name in ("dot", "dot_shorts", "pick", "round", "narrow")}
    methods["settle"] = lambda self, code, value: value  # It names a register that may not exist here.
    return type("Portable", (type(isa),), {"features": Avx2.features, **methods})()


def _call(code, name, result, *arguments):
    if "vpdpbusd" in name:
        return _dot(code, *arguments)
    if "vpdpwssd" in name:
        pairs = _call(code, f"llvm.x86.avx512.pmadd.wd.{32 * result.count}", result, *arguments[1:])
        return code.ir.add(arguments[0], pairs)
    if name.endswith("wd.256"):
        name = "llvm.x86.avx2.pmadd.wd"
    if not name.startswith("llvm.x86.avx512."):
        return Emitter.call(code, name, result, *arguments)
    # The other 512-bit instructions do to each half what their AVX2 forms do to a whole register.
    if "cvtps2dq" in name:
        name, arguments = "llvm.x86.avx.cvt.ps2dq.256", arguments[:1]
    name = name.replace("avx512", "avx2").removesuffix(".512")
    halves = []
    for half in range(2):
        parts = [
            code.shuffle([whole], range(half * whole.type.count // 2, (half + 1) * whole.type.count // 2))
            for whole in arguments
        ]
        halves.append(Emitter.call(code, name, vector(result.element, result.count // 2), *parts))
    return code.shuffle(halves, range(result.count))


def _dot(code, sums, unsigned, signed):
    unsigned, signed = (code.cast(code.cast(operand, I8), I32) for operand in (unsigned, signed))
    for shift in (0, 8, 16, 24):
        left, right = filled(sums, shift), filled(sums, 24)
        activations = code.ir.lshr(code.ir.shl(unsigned, left), right)
        sums = code.ir.add(sums, code.ir.mul(activations, code.ir.ashr(code.ir.shl(signed, left), right)))
    return sums
