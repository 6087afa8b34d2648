"""ggml's own graph for a layer of experts, through its C interface."""

import ctypes
import sys
import time
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

F32, I32 = GGMLQuantizationType.F32, GGMLQuantizationType.I32
P = c_void_p
LOGGER = ctypes.CFUNCTYPE(None, c_int, c_char_p, P)
WARNING = 3


class Parameters(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", P), ("no_alloc", c_bool))


@LOGGER
def log_warnings(level: int, text: bytes, _: int) -> None:
    if level >= WARNING:
        sys.stderr.buffer.write(text)


SIGNATURES = {
    "log_set": (None, LOGGER, P),
    "init": (P, Parameters),
    "new_tensor_3d": (P, P, c_int, c_int64, c_int64, c_int64),
    "view_2d": (P, P, P, c_int64, c_int64, c_size_t, c_size_t),
    "mul_mat_id": (P, P, P, P, P),
    "swiglu_split": (P, P, P, P),
    "mul": (P, P, P, P),
    "add": (P, P, P, P),
    "new_graph": (P, P),
    "build_forward_expand": (None, P, P),
    "quantize_chunk": (c_size_t, c_int, P, P, c_int64, c_int64, c_int64, P),
    "backend_cpu_init": (P,),
    "backend_cpu_reg": (P,),
    "backend_cpu_buffer_type": (P,),
    "backend_cpu_set_n_threads": (None, P, c_int),
    "backend_get_device": (P, P),
    "backend_reg_get_proc_address": (P, P, c_char_p),
    "backend_supports_op": (c_bool, P, P),
    "backend_alloc_ctx_tensors_from_buft": (P, P, P),
    "backend_buffer_free": (None, P),
    "backend_tensor_set": (None, P, P, c_size_t, c_size_t),
    "backend_tensor_get": (None, P, P, c_size_t, c_size_t),
    "backend_graph_compute": (c_int, P, P),
}


class Ggml:
    """Has each function above as an attribute. `folder` has the libraries."""

    def __init__(self, folder: Path, threads: int) -> None:
        library = ctypes.CDLL(str(folder / "libggml-cpu.so"))
        for name, (result, *arguments) in SIGNATURES.items():
            function = getattr(library, f"ggml_{name}")
            function.restype, function.argtypes = result, arguments
            setattr(self, name, function)
        self.log_set(log_warnings, None)
        self.backend = self.backend_cpu_init()
        self.backend_cpu_set_n_threads(self.backend, threads)

    def context(self) -> int:
        return self.init(Parameters(1 << 20, None, True))

    def repacking_buffer_types(self) -> list[int]:
        name = b"ggml_backend_dev_get_extra_bufts"
        address = self.backend_reg_get_proc_address(self.backend_cpu_reg(), name)
        found = ctypes.CFUNCTYPE(POINTER(P), P)(address)(self.backend_get_device(self.backend))
        return [found[index] for index in range(next(i for i in range(99) if not found[i]))]

    def quantize(self, kind: GGMLQuantizationType, values: np.ndarray) -> np.ndarray:
        rows, columns = values.shape
        block, size = GGML_QUANT_SIZES[kind]
        out = np.empty((rows, columns // block * size), np.uint8)
        self.quantize_chunk(kind, values.ctypes.data, out.ctypes.data, 0, rows, columns, None)
        return out

    def set(self, tensor: int, array: np.ndarray) -> None:
        self.backend_tensor_set(tensor, array.ctypes.data, 0, array.nbytes)


class GgmlLayer:
    """`matrices` are gate, up and down, as bytes of [experts, rows, row]. They go in the first kind
    of buffer that can multiply them, as in llama.cpp, and those that repack come first."""

    def __init__(self, ggml: Ggml, kind: GGMLQuantizationType, matrices: list[np.ndarray]) -> None:
        self.ggml, self.graphs, self.buffers = ggml, {}, []
        count, inner, _ = matrices[0].shape
        self.hidden = hidden = matrices[2].shape[1]
        shapes = ((hidden, inner), (hidden, inner), (inner, hidden))
        plain = ggml.backend_cpu_buffer_type()
        for buffer_type in (*ggml.repacking_buffer_types(), plain):
            context = ggml.context()
            self.weights = [ggml.new_tensor_3d(context, kind, *each, count) for each in shapes]
            buffer = ggml.backend_alloc_ctx_tensors_from_buft(context, buffer_type)
            if ggml.backend_supports_op(ggml.backend, self._build(ggml.context(), 1, 1)[1]):
                break
            ggml.backend_buffer_free(buffer)
        self.repacked = buffer_type != plain
        self.buffers.append(buffer)
        for tensor, matrix in zip(self.weights, matrices, strict=True):
            ggml.set(tensor, matrix)

    def close(self) -> None:
        for buffer in self.buffers:
            self.ggml.backend_buffer_free(buffer)

    def _build(self, context: int, tokens: int, top: int) -> tuple[list[int], int, int]:
        """The inputs, the first product, and the output."""
        g, row = self.ggml, 4 * self.hidden
        rows = g.new_tensor_3d(context, F32, self.hidden, 1, tokens)
        routes = g.new_tensor_3d(context, I32, top, tokens, 1)
        shares = g.new_tensor_3d(context, F32, 1, top, tokens)
        gate, up = (g.mul_mat_id(context, each, rows, routes) for each in self.weights[:2])
        down = g.mul_mat_id(context, self.weights[2], g.swiglu_split(context, gate, up), routes)
        out = weighted = g.mul(context, down, shares)
        for index in range(top if top > 1 else 0):
            view = g.view_2d(context, weighted, self.hidden, tokens, top * row, index * row)
            out = g.add(context, out, view) if index else view
        return [rows, routes, shares], gate, out

    def run(self, *inputs: np.ndarray) -> tuple[float, np.ndarray]:
        """The seconds and the weighted sums, for rows, their experts and those experts' weights."""
        g, shape = self.ggml, inputs[1].shape
        if shape not in self.graphs:
            context = g.context()
            tensors, _, out = self._build(context, *shape)
            g.build_forward_expand(graph := g.new_graph(context), out)
            plain = g.backend_cpu_buffer_type()
            self.buffers.append(g.backend_alloc_ctx_tensors_from_buft(context, plain))
            self.graphs[shape] = graph, tensors, out
        graph, tensors, out = self.graphs[shape]
        for tensor, array in zip(tensors, inputs, strict=True):
            g.set(tensor, array)
        started = time.perf_counter()
        if g.backend_graph_compute(g.backend, graph) != 0:
            raise RuntimeError("ggml could not compute the graph")
        seconds = time.perf_counter() - started
        result = np.empty_like(inputs[0])
        g.backend_tensor_get(out, result.ctypes.data, 0, result.nbytes)
        return seconds, result
