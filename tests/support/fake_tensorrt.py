"""A strict stand-in for TensorRT. It computes with ONNX Runtime, through the addresses that were bound.

It has only the names in typings/tensorrt.pyi, and fails as TensorRT does: by logging, and returning None or
False. Misuse that TensorRT leaves undefined is a fault of the stand-in driver.
"""

import json
import math
import pickle
import weakref
from enum import IntEnum
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx
import onnxruntime

from edgekit.graph.io import read_model
from edgekit.graph.layers import weight_layers
from tests.support.fake_cuda import DEFAULT_STREAM, POISON

SCRATCH_BYTES = 4096
SPARSE_TACTIC = "sm80_xmma_fprop_sparse_conv_interleaved_i8i8_i8i32_f32_sptensor16x8x64"
DENSE_TACTIC = "sm80_xmma_fprop_implicit_gemm_interleaved_i8i8_i8i32_f32_tensor16x8x32"
_ERROR, _WARNING, _VERBOSE = 1, 2, 4
_TYPES = {"FLOAT": "f4", "HALF": "f2", "INT8": "i1", "INT32": "i4", "BOOL": "?", "UINT8": "u1", "INT64": "i8"}

DataType = IntEnum("DataType", list(_TYPES))


def fake_tensorrt(driver, version="10.3.0"):
    """The module. Its `world` holds the switches that tests flip, and the record of what was done."""
    world = SimpleNamespace(
        driver=driver,
        version=version,
        builds=[],
        objects=weakref.WeakSet(),
        logger=None,
        declined=set(),  # 2:4 layers for which the dense kernel wins.
        fails_strongly_typed=False,
        build_messages=[],
        during_build=lambda: None,
        load_error=None,
        has_plugins=False,  # Registered in this process.
        breaks_capture=False,
        builds_wrong_engines=False,
    )
    is_10 = version.startswith("10.")
    world.strongly_typed = 1 << is_10
    module = ModuleType("tensorrt")
    enums = {
        "BuilderFlag": {"SPARSE_WEIGHTS": 7} | ({"FP16": 0, "INT8": 1} if is_10 else {}),
        "ExecutionContextAllocationStrategy": {"USER_MANAGED": 2},
        "LayerInformationFormat": {"JSON": 1},
        "MemoryPoolType": {"WORKSPACE": 0},
        "NetworkDefinitionCreationFlag": {"STRONGLY_TYPED": int(is_10)},
        "ProfilingVerbosity": {"DETAILED": 2},
    }
    vars(module).update(
        {name: IntEnum(name, members) for name, members in enums.items()},
        __version__=version,
        world=world,
        DataType=DataType,
        ILogger=type("ILogger", (), {"ERROR": _ERROR, "WARNING": _WARNING}),
        IOutputAllocator=object,
        IProfiler=object,
        IProgressMonitor=object,
        Builder=lambda logger: Builder(_with_logger(world, logger)),
        OnnxParser=lambda network, logger: OnnxParser(world, network),
        init_libnvinfer_plugins=lambda logger, namespace: setattr(world, "has_plugins", not namespace),
        Runtime=lambda logger: Runtime(_with_logger(world, logger)),
    )
    return module


def _with_logger(world, logger):
    world.driver.require_context("TensorRT was started")
    world.driver.require(world.logger in (None, logger), "a second logger, which TensorRT would ignore")
    world.logger = logger
    return world


def _shape(value):
    return tuple(
        size.dim_value if size.HasField("dim_value") else -1 for size in value.type.tensor_type.shape.dim
    )


class OnnxParser:
    num_errors = 0

    def __init__(self, world, network):
        self._network, world.has_plugins = network, True
        network.parser = weakref.ref(self)

    def parse(self, model):
        self._network.model = model
        inputs = onnx.load_model_from_string(model).graph.input
        tensors = [SimpleNamespace(name=value.name, is_shape_tensor=False) for value in inputs]
        self._network.num_inputs, self._network.get_input = len(tensors), tensors.__getitem__
        return True


class Config:
    def __init__(self):
        self.flags, self.profile, self.workspace, self.timings = set(), {}, None, None

    def set_flag(self, flag):
        self.flags.add(flag.name)

    def set_memory_pool_limit(self, pool, size):
        self.workspace = size

    def add_optimization_profile(self, profile):
        self.profile = profile.shapes
        return 0

    def create_timing_cache(self, stored):
        return TimingCache(stored)

    def set_timing_cache(self, cache, ignore_mismatch):
        self.timings, self._timing_cache = cache.stored, weakref.ref(cache)
        return True


class TimingCache:
    def __init__(self, stored):
        self.stored = stored

    def serialize(self):
        return memoryview(self.stored + b"t")


class Profile:
    def __init__(self):
        self.shapes = {}

    def set_shape(self, name, least, usual, greatest):
        self.shapes[name] = least, usual, greatest


class Builder:
    def __init__(self, world):
        self._world = world

    def create_network(self, flags):
        self._world.driver.require(flags in (0, self._world.strongly_typed), "an unknown network flag")
        return SimpleNamespace(is_strong=bool(flags))

    def create_builder_config(self):
        return Config()

    def create_optimization_profile(self):
        return Profile()

    def build_serialized_network(self, network, config):
        world = self._world
        require, log = world.driver.require, world.logger.log
        require(network.parser() and config._timing_cache(), "the parser or the timing cache was freed")
        require(
            not (network.is_strong and config.flags & {"FP16", "INT8"}), "precision flags with strong types"
        )
        graph = onnx.load_model_from_string(network.model).graph
        free = {value.name for value in graph.input if -1 in _shape(value)}
        require(free == set(config.profile), "a dynamic input without a profile")
        config.is_strong = network.is_strong
        world.builds.append(config)

        config.progress_monitor.phase_start("Building engine", "", 2)
        world.during_build()
        if not all(config.progress_monitor.step_complete("Building engine", step) for step in range(2)):
            config.was_stopped = True
            return None
        config.progress_monitor.phase_finish("Building engine")
        for message in world.build_messages:
            log(_WARNING, message)
        if network.is_strong and world.fails_strongly_typed:
            log(_ERROR, "Error Code 10: Internal Error (Could not find any implementation for node stem.)")
            return None

        layers = weight_layers(read_model(network.model).graph)
        eligible = [
            layer.name for layer in layers if layer.sparsity != "dense" and "SPARSE_WEIGHTS" in config.flags
        ]
        chosen = [name for name in eligible if name not in world.declined]
        if "SPARSE_WEIGHTS" in config.flags:
            names = ", ".join(f"{name}.weight + {name} + {name}.relu" for name in eligible)
            log(
                _VERBOSE, f"(Sparsity) Found {len(eligible)} layer(s) eligible to use sparse tactics: {names}"
            )
            log(
                _VERBOSE, f"(Sparsity) Chose {len(chosen)} layer(s) using sparse tactics: {', '.join(chosen)}"
            )
        steps = [
            {
                "Name": f"{layer.name}.weight + {layer.name}",
                "HasSparseWeights": int(layer.sparsity != "dense"),
                "TacticName": SPARSE_TACTIC if layer.name in chosen else DENSE_TACTIC,
                "Metadata": f"[ONNX Layer: {layer.name}]",
            }
            for layer in layers
        ]
        is_detailed = hasattr(config, "profiling_verbosity")
        plan = SimpleNamespace(
            tag=(world.version, world.driver.name),
            model=network.model,
            profile=config.profile,
            steps=steps if is_detailed else [step["Name"] for step in steps],
            is_wrong=world.builds_wrong_engines,
        )
        return memoryview(pickle.dumps(plan))


class Runtime:
    def __init__(self, world):
        self._world = world
        world.objects.add(self)

    def deserialize_cuda_engine(self, data):
        world = self._world
        try:
            plan = pickle.loads(data)
        except (pickle.UnpicklingError, EOFError):
            plan = None
        if world.load_error or plan is None or plan.tag != (world.version, world.driver.name):
            world.logger.log(_ERROR, world.load_error or "Serialization assertion failed. Tag does not match")
            return None
        if b"RoiAlign" in plan.model and not world.has_plugins:
            world.logger.log(_ERROR, "Cannot find plugin: ROIAlign_TRT")
            return None
        return Engine(world, plan, weakref.ref(self))


class Engine:
    device_memory_size_v2 = SCRATCH_BYTES

    def __init__(self, world, plan, runtime):
        self._world, self.plan, self.runtime = world, plan, runtime
        graph = onnx.load_model_from_string(plan.model).graph
        self.inputs, self.outputs = ({v.name: v for v in values} for values in (graph.input, graph.output))
        self.late = {node.output[0] for node in graph.node if node.op_type == "NonZero"}
        self.num_io_tensors = len(self.inputs) + len(self.outputs)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(plan.model, options, providers=["CPUExecutionProvider"])
        world.objects.add(self)

    def compute(self, feed):
        results = dict(zip(self.outputs, self._session.run(list(self.outputs), feed), strict=True))
        return {name: -result for name, result in results.items()} if self.plan.is_wrong else results

    def dtype(self, name):
        return onnx.helper.tensor_dtype_to_np_dtype(
            (self.inputs | self.outputs)[name].type.tensor_type.elem_type
        )

    def get_tensor_name(self, index):
        return [*self.inputs, *self.outputs][index]

    def get_tensor_dtype(self, name):
        return next(DataType[kind] for kind, code in _TYPES.items() if self.dtype(name) == code)

    def create_engine_inspector(self):
        return SimpleNamespace(get_engine_information=lambda form: json.dumps({"Layers": self.plan.steps}))

    def create_execution_context(self, strategy):
        self._world.driver.require_context("an execution context was made")
        return Context(self._world, self)


class InvalidDims:
    def __iter__(self):
        return self

    def __len__(self):
        return -1

    def __next__(self):
        raise StopIteration


class Context:
    profiler = None

    def __init__(self, world, engine):
        self._world, self._engine, self._driver = world, engine, world.driver
        self._shapes = {name: _shape(value) for name, value in engine.inputs.items()}
        self._addresses, self._allocators, self._scratch = {}, {}, None
        # Shared with queued work, which must not keep the context alive.
        self._state = SimpleNamespace(changes=0, is_warm=False, is_alive=True)
        world.objects.add(self)

    def __del__(self):
        self._state.is_alive = False

    def set_device_memory(self, address, size):
        self._driver.require(size >= SCRATCH_BYTES, "too little device memory")
        self._scratch = address

    def set_input_shape(self, name, shape):
        self._change()
        least, _, greatest = self._engine.plan.profile[name]
        if not all(low <= size <= high for low, size, high in zip(least, shape, greatest, strict=True)):
            self._world.logger.log(
                _ERROR, f"Set dimension {shape} for tensor {name} does not satisfy any profiles"
            )
            return False
        self._shapes[name], self._state.is_warm = shape, False
        return True

    def set_tensor_address(self, name, address):
        self._change()
        self._driver.require(address and address % 256 == 0, f"the address of {name} is not aligned")
        self._addresses[name] = address
        return True

    def set_output_allocator(self, name, allocator):
        self._allocators[name] = weakref.ref(allocator)
        return True

    def get_tensor_shape(self, name):
        self._driver.require(all(-1 not in shape for shape in self._shapes.values()), "an unset input shape")
        try:
            shape = self._engine.compute(
                {k: np.zeros(s, self._engine.dtype(k)) for k, s in self._shapes.items()}
            )[name].shape
        except Exception as error:  # Its errors have no narrower base class.
            self._world.logger.log(_ERROR, f"Shape Error ({error})")
            return InvalidDims()
        return (shape[0], -1) if name in self._engine.late else shape

    def execute_async_v3(self, handle):
        driver, engine, state = self._driver, self._engine, self._state
        with driver.lock:
            driver.require_context("an engine was run")
            driver.require(engine.runtime(), "the runtime was freed before its engine")
            driver.require(handle > DEFAULT_STREAM, "a run on the default stream")
            driver.require(self._scratch, "a run without device memory")
            driver.require(all(-1 not in shape for shape in self._shapes.values()), "an unset input shape")
            unset = {*engine.inputs, *engine.outputs} - {*self._addresses, *self._allocators}
            driver.require(not unset, f"no address for {unset}")
            stream = driver.streams[handle]
            if stream.capture is not None:
                driver.require(state.is_warm, "capture before a first run with these shapes")
                if self._world.breaks_capture or engine.late or self.profiler:
                    stream.is_capture_broken = True
                    self._world.logger.log(_ERROR, "Cuda Runtime (operation not permitted when capturing)")
                    return False
            state.is_warm = True
            addresses = dict(self._addresses)
            if engine.late:  # As TensorRT does, it waits for the data to learn the shape.
                driver.finish(handle)
                for name, result in engine.compute(_read(driver, engine, self._shapes, addresses)).items():
                    if name in engine.late:
                        allocator = self._allocators[name]()
                        addresses[name] = allocator.reallocate_output_async(
                            name, 0, result.nbytes + 8, 256, handle
                        )
                        if not addresses[name]:
                            return False
                        allocator.notify_shape(name, result.shape)
            run = _kernel(driver, weakref.ref(engine), state, dict(self._shapes), addresses, self._scratch)
            driver.enqueue(handle, run, [*addresses.values(), self._scratch], state)
            if self.profiler:
                driver.finish(handle)
                for number, step in enumerate(engine.plan.steps, 1):
                    self.profiler.report_layer_time(step["Name"], float(number))
            return True

    def _change(self):
        with self._driver.lock:
            is_busy = any(work.owner is self._state for work in self._driver.queued())
            self._driver.require(not is_busy, "a context was changed while its work was queued")
            self._state.changes += 1


def _read(driver, engine, shapes, addresses):
    feed = {}
    for name, shape in shapes.items():
        dtype = engine.dtype(name)
        feed[name] = (
            driver.memory(addresses[name], math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
        )
    return feed


def _kernel(driver, engine_reference, state, shapes, addresses, scratch):
    changes = state.changes

    def run():
        engine = engine_reference()
        driver.require(state.is_alive and engine, "an engine or its context was freed while in use")
        driver.require(state.changes == changes, "a graph was replayed after its context had changed")
        driver.memory(scratch, SCRATCH_BYTES)
        feed = _read(driver, engine, shapes, addresses)
        # Outputs may be written before inputs are read.
        for name, result in engine.compute(feed).items():
            driver.memory(addresses[name], result.nbytes)[:] = POISON
        for name, result in engine.compute(feed).items():
            driver.memory(addresses[name], result.nbytes)[:] = np.frombuffer(result.tobytes(), np.uint8)

    return run
