"""A thin layer over llvmlite's builder: integer arithmetic, loops and vectors that read like Python."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from llvmlite import ir

Value: TypeAlias = Any
"""An llvmlite value or type; the library has no annotations."""

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32 = ir.FloatType()
POINTER = ir.PointerType()
VOID = ir.VoidType()


def vector(element: Value, count: int) -> Value:
    return ir.VectorType(element, count)


def filled(like: Value, number: float) -> Value:
    """A constant vector of the same type as `like`."""
    return ir.Constant(like.type, [float(number) if like.type.element == F32 else number] * like.type.count)


@dataclass(frozen=True)
class Int:
    """A 64-bit integer known only at run time. Division assumes that it is not negative."""

    code: Emitter
    value: Value

    def _apply(self, operation: str, other: Index) -> Int:
        return Int(self.code, getattr(self.code.ir, operation)(self.value, raw(other)))

    def __add__(self, other: Index) -> Int:
        return self._apply("add", other)

    def __sub__(self, other: Index) -> Int:
        return self._apply("sub", other)

    def __mul__(self, other: Index) -> Int:
        return self._apply("mul", other)

    def __floordiv__(self, other: Index) -> Int:
        return self._apply("udiv", other)

    def __mod__(self, other: Index) -> Int:
        return self._apply("urem", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def compare(self, relation: str, other: Index) -> Value:
        return self.code.ir.icmp_signed(relation, self.value, raw(other))

    def at_most(self, other: Index) -> Int:
        return Int(self.code, self.code.elementwise("smin", self.value, raw(other)))

    def at_least(self, other: Index) -> Int:
        return Int(self.code, self.code.elementwise("smax", self.value, raw(other)))


Index: TypeAlias = Int | int


def raw(index: Index) -> Value:
    return index.value if isinstance(index, Int) else I64(index)


@dataclass
class Loop:
    index: Int
    carried: list[Value]
    """Assign to this in the body to pass values to the next turn, and read it after the loop."""


class Emitter:
    """Writes the body of one function."""

    def __init__(self, module: Value, name: str, arguments: Sequence[Value], result: Value = VOID) -> None:
        self.module = module
        self.function = ir.Function(module, ir.FunctionType(result, arguments), name)
        self.function.attributes.add("nounwind")
        self.ir = ir.IRBuilder(self.function.append_basic_block())
        self.arguments: list[Any] = [
            Int(self, argument) if argument.type == I64 else argument for argument in self.function.args
        ]

    def call(self, name: str, result: Value, *arguments: Value) -> Value:
        """Calls an LLVM intrinsic."""
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result, [a.type for a in arguments]), name)
        return self.ir.call(self.module.globals[name], arguments)

    def elementwise(self, intrinsic: str, *arguments: Value) -> Value:
        """Calls one of LLVM's portable intrinsics, such as `fma`, whose result is like its arguments."""
        kind = arguments[0].type
        is_vector = isinstance(kind, ir.VectorType)
        suffix = f"v{kind.count}{kind.element.intrinsic_name}" if is_vector else kind.intrinsic_name
        return self.call(f"llvm.{intrinsic}.{suffix}", kind, *arguments)

    @contextmanager
    def loop(
        self,
        start: Index,
        stop: Index,
        step: int = 1,
        carried: Sequence[Value] = (),
        may_be_empty: bool = False,
    ) -> Iterator[Loop]:
        """A loop that tests at its foot, so `start` must be below `stop` unless it `may_be_empty`."""
        before, body, after = self.ir.block, self.ir.append_basic_block(), self.ir.append_basic_block()
        if may_be_empty:
            self.ir.cbranch(self.ir.icmp_signed("<", raw(start), raw(stop)), body, after)
        else:
            self.ir.branch(body)
        self.ir.position_at_end(body)
        initial = [raw(start), *carried]
        phis = [self.ir.phi(value.type) for value in initial]
        index = Int(self, phis[0])
        loop = Loop(index, phis[1:])
        yield loop
        following = index + step
        for phi, first, later in zip(phis, initial, [following.value, *loop.carried], strict=True):
            phi.add_incoming(first, before)
            phi.add_incoming(later, self.ir.block)
        foot = self.ir.block
        self.ir.cbranch(following.compare("<", stop), body, after)
        self.ir.position_at_end(after)
        if may_be_empty:
            results, loop.carried = loop.carried, [self.ir.phi(value.type) for value in carried]
            for phi, first, last in zip(loop.carried, carried, results, strict=True):
                phi.add_incoming(first, before)
                phi.add_incoming(last, foot)

    @contextmanager
    def pieces(self, length: int, most: int) -> Iterator[tuple[Int, int]]:
        """A loop over equal pieces of `length`. The last overlaps the one before, to end in time."""
        count = min(length, most)
        with self.loop(0, length, count) as loop:
            yield loop.index.at_most(length - count), count

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """An endless loop. Yields a function that leaves it if a condition holds."""
        body, after = self.ir.append_basic_block(), self.ir.append_basic_block()
        self.ir.branch(body)
        self.ir.position_at_end(body)

        def leave_if(condition: Value) -> None:
            rest = self.ir.append_basic_block()
            self.ir.cbranch(condition, after, rest)
            self.ir.position_at_end(rest)

        yield leave_if
        self.ir.branch(body)
        self.ir.position_at_end(after)

    def number(self, value: int) -> Int:
        return Int(self, I64(value))

    def scratch(self, size: int) -> Value:
        """Bytes on the stack."""
        with self.ir.goto_entry_block():
            memory = self.ir.alloca(ir.ArrayType(I8, size))
            memory.align = 64
        return memory

    def at(self, pointer: Value, offset: Index) -> Value:
        """The address `offset` bytes further on."""
        address = self.ir.gep(pointer, [raw(offset)], source_etype=I8)
        address.type = POINTER  # llvmlite would keep the type of what `pointer` was declared to hold.
        return address

    def load(self, kind: Value, pointer: Value, offset: Index = 0) -> Value:
        return self.ir.load(self.at(pointer, offset), typ=kind, align=1)

    def reload(self, kind: Value, pointer: Value, offset: Index = 0) -> Value:
        """A load that is never merged with another, so that its value need not stay in a register."""
        load = self.load(kind, pointer, offset)
        address = load.operands[0].get_reference()
        # llvmlite has no volatile flag, but it does let an instruction describe itself.
        load.descr = lambda text: text.append(f"load volatile {kind}, ptr {address}, align 1\n")
        return load

    def load_index(self, pointer: Value, offset: Index = 0) -> Int:
        """Reads 32 bits."""
        return Int(self, self.ir.sext(self.load(I32, pointer, offset), I64))

    def store(self, value: Value, pointer: Value, offset: Index = 0) -> None:
        self.ir.store(value, self.at(pointer, offset), align=1)

    def prefetch(self, pointer: Value, offset: Index) -> None:
        """Asks for a line to be brought into the second-level cache. Any address is harmless."""
        self.call("llvm.prefetch.p0", VOID, self.at(pointer, offset), I32(0), I32(2), I32(1))

    def lookup(self, table: Sequence[int], index: Int) -> Int:
        """`table[index]`, by arithmetic when the entries are evenly spaced."""
        step = table[1] - table[0] if len(table) > 1 else 0
        if all(entry == table[0] + step * position for position, entry in enumerate(table)):
            return index * step + table[0]
        kind = ir.ArrayType(I64, len(table))
        stored = ir.GlobalVariable(self.module, kind, self.module.get_unique_name("table"))
        stored.linkage, stored.global_constant, stored.initializer = "private", True, kind(list(table))
        return Int(self, self.load(I64, stored, index * 8))

    def insert(self, values: Value, scalar: Value, lane: int) -> Value:
        return self.ir.insert_element(values, scalar, I32(lane))

    def splat(self, scalar: Value, count: int) -> Value:
        return self.shuffle([self.insert(vector(scalar.type, 1)(ir.Undefined), scalar, 0)], [0] * count)

    def shuffle(self, vectors: Sequence[Value], picks: Iterable[int]) -> Value:
        """Picks elements from equally long vectors laid end to end."""
        vectors, picks = list(vectors), list(picks)
        while len(vectors) > 2:
            pairs = [vectors[first : first + 2] for first in range(0, len(vectors), 2)]
            vectors = [self.shuffle(pair, range(2 * pair[0].type.count)) for pair in pairs]
        second = vectors[1] if len(vectors) == 2 else vectors[0].type(ir.Undefined)
        return self.ir.shuffle_vector(vectors[0], second, vector(I32, len(picks))(picks))

    def across_lanes(self, combine: Callable[[Value, Value], Value], values: Value) -> Value:
        """All the lanes combined, in every lane."""
        lanes = values.type.count
        for bit in range(lanes.bit_length() - 1):
            values = combine(values, self.shuffle([values], (lane ^ 1 << bit for lane in range(lanes))))
        return values

    def interleave(self, first: Value, second: Value) -> list[Value]:
        """Of each 16 bytes, the first halves as a0 b0 a1 b1 ... in one vector, and the rest in another."""
        count, part = first.type.count, 128 // _bits(first.type.element)
        order = [place // part * part + place % part // 2 + place % 2 * count for place in range(count)]
        return [self.shuffle([first, second], (pick + half for pick in order)) for half in (0, part // 2)]

    def cast(self, value: Value, element: Value) -> Value:
        """The same bits, as a vector of other elements."""
        bits = value.type.count * _bits(value.type.element)
        return self.ir.bitcast(value, vector(element, bits // _bits(element)))


def _bits(element: Value) -> int:
    return 32 if element == F32 else int(element.width)
