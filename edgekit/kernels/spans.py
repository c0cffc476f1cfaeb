"""One turn of a product's inner loop.

Sums are vectors over output channels. A dense step broadcasts four activations to every channel. A sparse
step uses a byte shuffle to pick, of eight activations, the four that each channel kept. A float step is a
dense one whose four bytes are one number.
"""

from dataclasses import dataclass

from edgekit.kernels.emit import F32, I1, I8, Emitter, Value, filled, vector
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.isa.base import Steps
from edgekit.kernels.packing import MIRRORED_SPAN, SPARSE_SPAN, Packing, Pattern


def fold_signs(code: Emitter, activations: Value, weights: Value) -> tuple[Value, Value]:
    """Factors whose product falls short by the magnitude of each negative weight. The first is unsigned."""
    signs = code.ir.ashr(weights, filled(weights, 7))
    return code.elementwise("abs", weights, I1(0)), code.ir.xor(activations, signs)


def mirror_spans(code: Emitter, packing: Packing, pixels: list[Value]) -> list[Value]:
    """Copies each pixel's spans to the stack, with each eight activations followed by their complements."""
    mirrored = code.scratch(len(pixels) * packing.mirrored_bytes)
    copies = [code.at(mirrored, index * packing.mirrored_bytes) for index in range(len(pixels))]
    with code.loop(0, len(packing.starts)) as span:
        start = code.lookup(packing.starts, span.index)
        for pixel, copy in zip(pixels, copies, strict=True):
            codes = code.load(vector(I8, SPARSE_SPAN), pixel, start)
            twice = code.shuffle([codes], [*range(8)] * 2 + [*range(8, 16)] * 2)
            code.store(
                code.ir.xor(twice, twice.type(([0] * 8 + [-1] * 8) * 2)), copy, span.index * MIRRORED_SPAN
            )
    return copies


@dataclass(frozen=True)
class Span:
    code: Emitter
    isa: InstructionSet
    packing: Packing
    address: Value
    """Of its packed weights."""
    chain: int
    """How many steps go into one `dot`."""

    def add(self, sums: list[Value], pixels: list[Value]) -> None:
        """`sums` go pixel by pixel, and `pixels` point at the span's activations."""
        sparse = self._add_sparse_by_short_sums if self.packing.short_sums else self._add_sparse
        (sparse if self.packing.masks else self._add_dense)(sums, pixels)

    def _add_dense(self, sums: list[Value], pixels: list[Value]) -> None:
        packing = self.packing
        for first in range(0, packing.steps, self.chain):
            steps = range(first, min(first + self.chain, packing.steps))
            for pixel, address in enumerate(pixels):
                fours = [self.isa.broadcast_step(self.code, address, step) for step in steps]
                for column in range(packing.vectors):
                    factors = [(four, self._weights(s, column)) for four, s in zip(fours, steps, strict=True)]
                    place = pixel * packing.vectors + column
                    sums[place] = self._dense_dot(sums[place], factors)

    def _dense_dot(self, sums: Value, factors: Steps) -> Value:
        code = self.code
        if self.packing.pattern is Pattern.FLOAT:
            return code.elementwise("fma", *(code.cast(factor, F32) for factor in factors[0]), sums)
        if self.packing.folds_signs:
            factors = [fold_signs(code, *pair) for pair in factors]
        return self.isa.dot(code, sums, factors)

    def _add_sparse(self, sums: list[Value], pixels: list[Value]) -> None:
        """A step at a time, with its weights and indices in registers while every pixel passes."""
        code, isa, packing = self.code, self.isa, self.packing
        for step in range(2):
            indices = [self._indices(mask)[step] for mask in range(packing.masks)]
            weights = [self._weights(step, column) for column in range(packing.vectors)]
            for pixel, address in enumerate(pixels):
                table = isa.eight_bytes(code, address, 8 * step)
                kept = [isa.pick(code, table, places) for places in indices]
                for column, weight in enumerate(weights):
                    place, activations = pixel * packing.vectors + column, kept[packing.mask_of(column)]
                    sums[place] = isa.settle(code, isa.dot(code, sums[place], [(activations, weight)]))

    def _add_sparse_by_short_sums(self, sums: list[Value], pixels: list[Value]) -> None:
        """Both steps at once, picking from all 16 activations, so that they can be added in 16 bits."""
        code, isa, packing = self.code, self.isa, self.packing
        indices = list(map(self._indices, range(packing.masks)))
        if not packing.mirrors:
            indices = [(first, code.ir.or_(second, filled(second, 8))) for first, second in indices]
        for pixel, address in enumerate(pixels):
            tables = [self._table(address, step) for step in range(2)]
            kept = [[isa.pick(code, *pair) for pair in zip(tables, both, strict=True)] for both in indices]
            for column in range(packing.vectors):
                factors = [(kept[packing.mask_of(column)][s], self._weights(s, column)) for s in range(2)]
                if packing.folds_signs:
                    factors = [(magnitudes, activations) for activations, magnitudes in factors]
                place = pixel * packing.vectors + column
                for first in range(0, 2, self.chain):
                    sums[place] = isa.dot(code, sums[place], factors[first : first + self.chain])

    def _weights(self, step: int, column: int) -> Value:
        packing, width = self.packing, 4 * self.isa.lanes
        # Long chains leave no registers for weights, and the multiply can read them from the cache.
        reloads = packing.short_sums and packing.vectors > 1 and not packing.folds_signs
        position = packing.masks + step * packing.vectors + column
        return (self.code.reload if reloads else self.code.load)(
            vector(I8, width), self.address, position * width
        )

    def _indices(self, mask: int) -> tuple[Value, Value]:
        code, width = self.code, 4 * self.isa.lanes
        both = code.load(vector(I8, width), self.address, mask * width)
        if self.packing.folds_signs:
            return code.ir.and_(both, filled(both, 15)), code.ir.lshr(both, filled(both, 4))
        return self.isa.split_indices(code, both)

    def _table(self, pixel: Value, step: int) -> Value:
        """The 16 bytes to pick from, repeated to fill a vector."""
        codes = self.code.load(vector(I8, 16), pixel, 16 * step * self.packing.mirrors)
        return self.code.shuffle([codes], [*range(16)] * (self.isa.lanes // 4))
