"""Checks the stand-in with PTX written for it, without MAX. tests/gpu runs it, in a process of its own."""

import ctypes
import unittest
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np

# %data is the one parameter, %t the thread and %own the address of data[t]. %r is stored there.
TEMPLATE = """
.version 8.5
.target sm_90a
.address_size 64
.visible .entry test(.param .u64 test_data) {
    .reg .b64 %data, %own, %wide;
    .reg .b32 %t, %r, %x;
    .reg .b16 %h;
    .reg .pred %p;
    .shared .align 16 .b8 tile[256];
    ld.param.u64 %data, [test_data];
    mov.u32 %t, %tid.x;
    mad.wide.u32 %own, %t, 4, %data;
    ld.global.b32 %r, [%own];
    BODY
    st.global.b32 [%own], %r;
    ret;
}
"""
T = np.arange(64, dtype=np.int32)


class DriverError(Exception):
    pass


def call(name: str, *args: object) -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    if code := getattr(cuda, name)(*args):
        text = c_char_p()
        cuda.cuGetErrorString(code, byref(text))
        raise DriverError((text.value or b"").decode())


def run(
    body: str,
    data: np.ndarray = T,
    grid: tuple[int, int, int] = (1, 1, 1),
    threads: int = 0,
    pointer: int = 0,
) -> np.ndarray:
    """Runs the body in one thread for each element, and returns the elements afterwards."""
    module, kernel, address = c_void_p(), c_void_p(), c_uint64()
    result, size = data.copy(), c_size_t(data.nbytes)
    call("cuDevicePrimaryCtxReset_v2")
    call("cuModuleLoadData", byref(module), TEMPLATE.replace("BODY", body).encode())
    call("cuModuleGetFunction", byref(kernel), module, b"test")
    call("cuMemAlloc_v2", byref(address), size)
    call("cuMemcpyHtoD_v2", address, c_void_p(data.ctypes.data), size)
    argument = c_uint64(pointer or address.value)
    arguments = (c_void_p * 1)(ctypes.addressof(argument))
    call("cuLaunchKernel", kernel, *grid, threads or data.size, 1, 1, 0, None, arguments, None)
    call("cuMemcpyDtoH_v2", c_void_p(result.ctypes.data), address, size)
    call("cuMemFree_v2", address)
    return result


class Values(unittest.TestCase):
    def check(self, body: str, expected: object, data: np.ndarray = T) -> None:
        np.testing.assert_array_equal(run(body, data), expected)

    def test_shuffles(self) -> None:
        self.check("shfl.sync.bfly.b32 %r, %r, 5, 31, -1;", T ^ 5)
        self.check("shfl.sync.up.b32 %r, %r, 3, 0, -1;", np.where(T % 32 < 3, T, T - 3))
        self.check("shfl.sync.down.b32 %r, %r, 3, 31, -1;", np.where(T % 32 > 28, T, T + 3))
        self.check("shfl.sync.idx.b32 %r, %r, 2, 0x181f, -1;", T // 8 * 8 + 2)

    def test_votes(self) -> None:
        self.check("setp.lt.u32 %p, %t, 35; vote.sync.ballot.b32 %r, %p, -1;", np.where(T < 32, -1, 7))
        self.check("setp.lt.u32 %p, %t, 35; bar.red.popc.u32 %r, 0, %p;", 35)
        self.check("redux.sync.add.s32 %r, %r, -1;", T.reshape(2, 32).sum(1).repeat(32))

    def test_atomics(self) -> None:
        add = "bar.sync 0; atom.global.add.u32 %x, [%data], %t; bar.sync 0;"
        self.check(f"{add} ld.global.b32 %r, [%data];", T.sum())

    def test_exited_threads_are_not_waited_for(self) -> None:
        body = "setp.gt.u32 %p, %t, 40; @%p exit; bar.sync 0; neg.s32 %r, %r;"
        self.check(body, np.where(T > 40, T, -T))

    def test_asynchronous_copy_lands_at_the_wait(self) -> None:
        copy = "mov.u32 %x, tile; mad.lo.u32 %x, %t, 4, %x; cp.async.ca.shared.global [%x], [%own], 4;"
        self.check(f"{copy} cp.async.wait_all; ld.shared.b32 %r, [%x];", T)
        self.check(f"{copy} ld.shared.b32 %r, [%x];", -1)

    def test_conversions(self) -> None:
        x = np.float32([0.5, 1.5, -2.5, 1.00390625, 1.01171875, 3e9, -np.inf, np.nan])
        self.check("cvt.rni.f32.f32 %r, %r;", np.rint(x), x)
        integers = run("cvt.rzi.s32.f32 %r, %r;", x).view(np.int32)
        np.testing.assert_array_equal(integers, [0, 1, -2, 1, 1, 2**31 - 1, -(2**31), 0])
        rounded = [0.5, 1.5, -2.5, 1, 1.015625, 179 * 2**24, -np.inf, np.nan]
        self.check("cvt.rn.bf16.f32 %h, %r; cvt.f32.bf16 %r, %h;", rounded, x)

    def test_tanh_is_as_coarse_as_a_gpus(self) -> None:
        x = np.linspace(0.1, 2, 64, dtype=np.float32)
        self.assertTrue(1e-4 < np.abs(run("tanh.approx.f32 %r, %r;", x) / np.tanh(x) - 1).max() < 5e-4)

    def test_directed_rounding(self) -> None:
        one = np.float32([1])
        self.check("add.rp.f32 %r, %r, 0f00800000;", np.nextafter(one, 2 * one), one)

    def test_f16_mma(self) -> None:
        a, b = (np.random.default_rng(0).integers(-9, 9, s).astype(np.float16) for s in [(16, 16), (16, 8)])
        g, t = np.divmod(np.arange(32)[:, None], 4)  # the fragment layouts of the PTX ISA
        i = np.arange(8)
        data = np.zeros((32, 16), np.float16)
        data[:, :8] = a[g + 8 * (i // 2 % 2), 2 * t + i % 2 + 8 * (i // 4)]
        i = np.arange(4)
        data[:, 8:12] = b[2 * t + i % 2 + 8 * (i // 2), g]
        body = """
            .reg .b32 %a<4>, %b<2>, %d<4>;
            mad.wide.u32 %wide, %t, 32, %data;
            ld.global.v4.b32 {%a0, %a1, %a2, %a3}, [%wide];
            ld.global.v2.b32 {%b0, %b1}, [%wide+16];
            mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
                {%d0, %d1, %d2, %d3}, {%a0, %a1, %a2, %a3}, {%b0, %b1}, {0, 0, 0, 0};
            st.global.v4.b32 [%wide], {%d0, %d1, %d2, %d3};
            ret;
        """
        actual = run(body, data, threads=32).view(np.float32)[:, :4]
        np.testing.assert_array_equal(actual, (a @ b)[g + 8 * (i // 2), 2 * t + i % 2])


class Guards(unittest.TestCase):
    def refuses(self, complaint: str, body: str = "", **options: Any) -> None:
        with self.assertRaisesRegex(DriverError, complaint):
            run(body, **options)

    def test_unknown_instructions(self) -> None:
        self.refuses("`wgmma.fence.sync.aligned`.*unknown instruction", "wgmma.fence.sync.aligned;")
        self.refuses("unknown modifier .sat", "add.sat.s32 %r, %r, 1;")

    def test_bad_addresses(self) -> None:
        self.refuses("offset 256 of a 256-byte allocation", threads=65)
        self.refuses("offset -4 of a 256-byte allocation", "ld.global.b32 %r, [%own+-4];")
        self.refuses("misaligned", "ld.global.v2.b32 {%r, %x}, [%own];")
        self.refuses("out of bounds.*shared", "ld.shared.b32 %r, [tile+256];")
        self.refuses("host pointer", pointer=T.ctypes.data)

    def test_launch_limits(self) -> None:
        self.refuses("grid 1,65536,1", grid=(1, 65536, 1))
        self.refuses("grid 0,1,1", grid=(0, 1, 1))
        self.refuses("block 1025,1,1", threads=1025)

    def test_deadlock(self) -> None:
        self.refuses("deadlock", "setp.lt.u32 %p, %t, 32; @%p bar.sync 0; @!%p bar.sync 1;")

    def test_a_fault_spoils_later_calls(self) -> None:
        self.refuses("trapped", "trap;")
        with self.assertRaisesRegex(DriverError, "trapped"):
            call("cuStreamSynchronize", None)

    def test_trap(self) -> None:
        self.refuses("trapped.*thread 9,0,0", "setp.eq.u32 %p, %t, 9; @%p trap;")


if __name__ == "__main__":
    unittest.main()
