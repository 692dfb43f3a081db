"""The driver API and NVRTC through ctypes, for scripts that run themselves under `cargo gpusan exec`."""

import ctypes as c
import sys

Argument = c.c_uint64 | c.c_int


def addresses(arguments: list[Argument]) -> c.Array[c.c_void_p]:
    return (c.c_void_p * len(arguments))(*map(c.addressof, arguments))


def compile_to_ptx(source: str) -> bytes:
    nvrtc, program, size = c.CDLL("libnvrtc.so"), c.c_void_p(), c.c_size_t()
    nvrtc.nvrtcCreateProgram(c.byref(program), source.encode(), None, 0, None, None)
    has_failed = nvrtc.nvrtcCompileProgram(program, 1, (c.c_char_p * 1)(b"-arch=compute_80"))
    part = "nvrtcGetProgramLog" if has_failed else "nvrtcGetPTX"
    getattr(nvrtc, part + "Size")(program, c.byref(size))
    text = c.create_string_buffer(size.value)
    getattr(nvrtc, part)(program, text)
    if has_failed:
        sys.exit(text.value.decode())
    return text.value


class Driver:
    def __init__(self) -> None:
        self.library, self.context, self.module = c.CDLL("libcuda.so.1"), c.c_void_p(), c.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", c.byref(self.context), 0)
        self.call("cuCtxSetCurrent", self.context)

    def call(self, name: str, *arguments: object) -> None:
        if code := getattr(self.library, name)(*arguments):
            sys.exit(f"{name} gave {code}")

    def create(self, name: str, *arguments: object) -> c.c_void_p:
        """Makes a call that gives a handle through its first parameter."""
        handle = c.c_void_p()
        self.call(name, c.byref(handle), *arguments)
        return handle

    def load_module(self, ptx: bytes) -> None:
        self.module = self.create("cuModuleLoadData", ptx)

    def kernel(self, name: str) -> c.c_void_p:
        return self.create("cuModuleGetFunction", self.module, name.encode())

    def allocate(self, size: int) -> c.c_uint64:
        pointer = c.c_uint64()
        self.call("cuMemAlloc_v2", c.byref(pointer), c.c_size_t(size))
        return pointer

    def start(
        self, kernel: c.c_void_p, blocks: int, threads: int, arguments: list[Argument], stream: c.c_void_p | None = None
    ) -> None:
        self.call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, stream, addresses(arguments), None)
