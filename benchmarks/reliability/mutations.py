"""Small wrong edits of graphs, manifests and bytes."""

import json

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgekit.runtime.cpu.rules import _RULES

_SMALL = (0, 0, 1, 1, -1, 2, 3, 4, -2, -5, 7, 16, 17, 64)
_INTEGERS = (*_SMALL, 1000, 65536, 2**31 - 1, 2**31, 2**32 + 1, 2**62, -(2**63))
_FLOATS = (0.0, -1.0, 0.5, 3.0, 1e-45, 1e-20, 1e6, 3e38, np.inf, -np.inf, np.nan)
_TEXTS = ("", "VALID", "SAME_UPPER", "edge", "reflect", "linear", "cubic", "CRD", "tanh", "floor", "\xff")


def pick(random: np.random.Generator, options):
    return options[random.integers(len(options))]


def mutate_graph(model: onnx.ModelProto, random: np.random.Generator) -> None:
    edits = _attribute, _attribute, _attribute, _constant, _constant, _wiring, _declaration, _operator
    pick(random, edits)(model, random)


def _layer_or_later(model: onnx.ModelProto, random: np.random.Generator) -> onnx.NodeProto:
    """Q/DQ is half of every graph, and would otherwise get half of the edits."""
    others = [node for node in model.graph.node if not node.op_type.endswith("Linear")]
    return pick(random, others if others and random.random() < 0.85 else model.graph.node)


def _attribute(model: onnx.ModelProto, random: np.random.Generator) -> None:
    node = _layer_or_later(model, random)
    absent = onnx.defs.get_schema(node.op_type).attributes.items()
    absent = [pair for pair in sorted(absent) if pair[0] not in {given.name for given in node.attribute}]
    if absent and (not node.attribute or random.random() < 0.3):
        name, schema = pick(random, absent)
        node.attribute.add(name=name, type=int(schema.type), ints=[1, 1] * (schema.type.name == "INTS"))
        attribute = node.attribute[-1]
    elif node.attribute:
        attribute = pick(random, node.attribute)
    else:
        node.attribute.append(helper.make_attribute("axis", "x"))
        return
    if random.random() < 0.1:
        node.attribute.remove(attribute)
    elif attribute.ints and random.random() < 0.15:
        attribute.ints[:] = [*attribute.ints, 1][: len(attribute.ints) + pick(random, (-1, 1))]
    elif attribute.ints:
        attribute.ints[random.integers(len(attribute.ints))] = pick(random, _INTEGERS)
    else:
        options = {attribute.FLOAT: _FLOATS, attribute.STRING: (*_TEXTS, b"\xff")}.get(
            attribute.type, _INTEGERS
        )
        attribute.CopyFrom(helper.make_attribute(attribute.name, pick(random, options)))


def _constant(model: onnx.ModelProto, random: np.random.Generator) -> None:
    read = _layer_or_later(model, random).input
    tensors = [tensor for tensor in model.graph.initializer if tensor.name in read]
    tensor, kind = pick(random, tensors or model.graph.initializer), random.integers(8)
    try:
        array = numpy_helper.to_array(tensor).copy()
    except (ValueError, TypeError, KeyError):  # An earlier edit spoilt it.
        return
    if kind == 0:
        tensor.dims[:] = [*tensor.dims[1:], pick(random, _INTEGERS)]
    elif kind == 1:
        tensor.data_type = random.integers(27)
    else:
        if kind == 2:
            shape = [pick(random, (size, size, 0, 1, 2, size + 1)) for size in array.shape]
            array = np.resize(array, pick(random, (shape, shape, shape[1:], [1, *shape], [*shape, 3])))
        elif kind == 3:
            array = array.astype(pick(random, ("int8", "uint8", "int64", "float16", "float32", "bool")))
        elif array.size:
            value = np.array(pick(random, _FLOATS if array.dtype.kind == "f" else _INTEGERS))
            array.flat[random.integers(array.size)] = value.astype(array.dtype)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _wiring(model: onnx.ModelProto, random: np.random.Generator) -> None:
    graph, node = model.graph, _layer_or_later(model, random)
    computed = [name for other in graph.node for name in other.output]
    name = pick(random, ["", "absent", pick(random, graph.initializer).name, graph.input[0].name, *computed])
    names, kind = pick(random, (node.input, node.input, node.input, node.output)), random.integers(6)
    if kind == 0 or not names:
        names.append(name)
    elif kind == 1:
        names.pop()
    elif kind == 2:
        graph.node.insert(0, node)
        del graph.node[1 + list(graph.node)[1:].index(node)]
    else:
        names[random.integers(len(names))] = name


def _declaration(model: onnx.ModelProto, random: np.random.Generator) -> None:
    graph = model.graph
    if random.random() < 0.3:
        name = pick(random, [*_layer_or_later(model, random).input, "absent"])
        stated = helper.make_tensor_value_info(name, pick(random, (1, 1, 2, 3, 7)), [1, 16, 4, 4])
        pick(random, (graph.value_info, graph.value_info, graph.input, graph.output)).append(stated)
        return
    tensor = pick(random, [*graph.input, *graph.input, graph.output[0]]).type.tensor_type
    if random.random() < 0.2 or not tensor.shape.dim:
        tensor.elem_type = pick(random, (1, 2, 3, 7, 9, 10, 11))
    elif random.random() < 0.2:
        tensor.shape.dim.pop()
    else:
        pick(random, tensor.shape.dim).dim_value = pick(random, _INTEGERS)


def _operator(model: onnx.ModelProto, random: np.random.Generator) -> None:
    if random.random() < 0.3:
        model.opset_import[0].version = pick(random, (0, 1, 6, 7, 10, 11, 13, 18, 22, 1000))
    else:
        _layer_or_later(model, random).op_type = pick(random, sorted(_RULES))


def mutate_json(text: bytes, random: np.random.Generator) -> bytes:
    def places(holder):
        for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
            yield holder, key
            if isinstance(value, dict | list):
                yield from places(value)

    fields = json.loads(text)
    everywhere = list(places(fields))
    (holder, key), (other, other_key) = pick(random, everywhere), pick(random, everywhere)
    alike = {int: (*_INTEGERS, 10**400), float: _FLOATS, str: (*_TEXTS, "\ud800")}.get(
        type(holder[key]), [None]
    )
    axis = {"name": "n", "least": 0, "usual": pick(random, _INTEGERS), "greatest": None}
    unlike = None, True, [], {}, [1] * 70, axis, json.loads(json.dumps(other[other_key]))
    holder[key] = pick(random, alike if random.random() < 0.6 else unlike)
    if random.random() < 0.1:
        del holder[key]
    return json.dumps(fields).encode()


def mutate_bytes(data: bytes, random: np.random.Generator, end: int | None = None) -> bytes:
    """Changes something before `end`."""
    place, changed = int(random.integers(min(end or len(data), len(data)))), bytearray(data)
    kind, length = random.integers(8), pick(random, (1, 1, 2, 4, 8))
    if kind == 0:
        del changed[place : pick(random, (None, place + length))]
    elif kind == 1:
        changed[place:place] = random.bytes(length)
    elif kind == 2:
        changed[place : place + length] = pick(random, (b"\x00", b"\xff", b"9", b"(")) * length
    else:
        changed[place] ^= 1 << random.integers(8)
    return bytes(changed)
