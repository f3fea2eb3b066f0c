"""Times oneDNN's matmul through its C interface.

PyTorch has oneDNN too, but cannot ask it for an fp32 product of bf16 matrices.
"""

import ctypes
import mmap
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# From dnnl_types.h and dnnl_common_types.h.
UNIMPLEMENTED = 3
CPU_ENGINE = IN_ORDER_STREAM = ANY_LAYOUT = 1
BF16, F32 = 2, 3
SOURCE, WEIGHTS, DESTINATION = 1, 33, 17
QUERY_WEIGHTS = 131

Handle = ctypes.c_void_p
Sizes = ctypes.c_int64 * 12


@dataclass(frozen=True)
class Product:
    rows: int
    columns: int
    depth: int
    a_transposed: bool = False
    b_transposed: bool = False
    bf16: bool = False
    fp32_result: bool = False
    # The right factor is in the library's own layout beforehand, as a frozen weight can be.
    packed: bool = False


class Argument(ctypes.Structure):
    _fields_ = (("role", ctypes.c_int), ("memory", Handle))


class OneDnn:
    def __init__(self, library: Path) -> None:
        self.library = ctypes.CDLL(str(library))
        self.library.dnnl_primitive_desc_query_md.restype = Handle
        self.library.dnnl_memory_desc_get_size.restype = ctypes.c_size_t
        self.library.dnnl_version.restype = ctypes.POINTER(ctypes.c_int * 3)
        self.version = ".".join(map(str, self.library.dnnl_version().contents))
        self.engine = self.make("engine_create", CPU_ENGINE, ctypes.c_size_t(0))
        self.stream = self.make("stream_create", self.engine, IN_ORDER_STREAM)

    def call(self, name: str, *arguments: Any) -> None:
        status = getattr(self.library, f"dnnl_{name}")(*arguments)
        if status == UNIMPLEMENTED:
            raise NotImplementedError(name)
        if status != 0:
            raise RuntimeError(f"dnnl_{name} gave the status {status}")

    def make(self, name: str, *arguments: Any) -> Handle:
        handle = Handle()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle

    def layout(self, rows: int, columns: int, transposed: bool, bf16: bool) -> Handle:
        strides = Sizes(1, rows) if transposed else Sizes(columns, 1)
        kind = BF16 if bf16 else F32
        return self.make("memory_desc_create_with_strides", 2, Sizes(rows, columns), kind, strides)

    def memory(self, layout: Handle, cleanup: ExitStack) -> Handle:
        """It has huge pages, as traind's has, and numbers near 0.01 in either type."""
        size = self.library.dnnl_memory_desc_get_size(layout)
        pages = cleanup.enter_context(mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS))
        pages.madvise(mmap.MADV_HUGEPAGE)
        address = Handle(ctypes.addressof(ctypes.c_char.from_buffer(pages)))
        ctypes.memset(address, 0x3C, size)
        return self.make("memory_create", layout, self.engine, address)

    def seconds(self, product: Product, repeats: int) -> list[float]:
        """Raises NotImplementedError if oneDNN has no kernel for this processor."""
        a = self.layout(product.rows, product.depth, product.a_transposed, product.bf16)
        b = self.layout(product.depth, product.columns, product.b_transposed, product.bf16)
        bf16_result = product.bf16 and not product.fp32_result
        c = self.layout(product.rows, product.columns, False, bf16_result)
        if product.packed:
            sizes, kind = Sizes(product.depth, product.columns), BF16 if product.bf16 else F32
            b = self.make("memory_desc_create_with_tag", 2, sizes, kind, ANY_LAYOUT)
        plan = self.make("matmul_primitive_desc_create", self.engine, a, b, None, c, None)
        b = Handle(self.library.dnnl_primitive_desc_query_md(plan, QUERY_WEIGHTS, 0))
        primitive = self.make("primitive_create", plan)
        times = []
        with ExitStack() as cleanup:
            roles = [(SOURCE, a), (WEIGHTS, b), (DESTINATION, c)]
            arguments = (Argument * 3)(
                *(Argument(role, self.memory(x, cleanup)) for role, x in roles)
            )
            for _ in range(repeats):
                start = time.perf_counter()
                self.call("primitive_execute", primitive, self.stream, 3, arguments)
                self.call("stream_wait", self.stream)
                times.append(time.perf_counter() - start)
        return times
