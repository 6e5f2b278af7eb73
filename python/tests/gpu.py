"""A GPU gives the CPU's bits. It needs only NumPy and the array library, as GPU machines have.

usage: gpu.py PyTorch | CuPy | Jax | Simulator
"""

import functools
import itertools
import os
import subprocess
import sys
import unittest
from ctypes import byref, c_void_p

import mxcast
import numpy as np

X = np.random.default_rng(1).standard_normal((2, 24, 160)).astype(np.float32)


class SameBits:
    def check(self, convert, x=X, view=lambda x: x):
        """`convert` takes an array and a function that makes more, and returns a list of arrays."""
        expected, found = convert(view(x), np.array), convert(view(self.upload(x)), self.upload)
        for ours, theirs in zip(map(self.download, found), expected, strict=True):
            self.assertEqual((ours.shape, ours.dtype), (theirs.shape, theirs.dtype))
            self.assertEqual(ours.tobytes(), theirs.tobytes())

    def check_quantize(self, scheme, x=X, view=lambda x: x, **options):
        self.check(lambda x, _: parts(mxcast.quantize(x, scheme, **options)), x, view)

    def test_every_scheme(self):
        for scheme, dtype in itertools.product(mxcast.SCHEMES, [np.float32, np.float16]):
            with self.subTest(scheme=scheme, dtype=dtype):
                self.check_quantize(scheme, X.astype(dtype))

    def test_options(self):
        self.check_quantize("mxfp4", scale_rule="even", seed=3, scale_layout="swizzled")
        self.check_quantize("nvfp4_torchao", orientation="columns", global_scale=0.5)
        self.check(lambda x, _: sum(map(parts, mxcast.quantize_both(x, "nvfp4")), []))
        self.check(
            lambda x, _: parts(mxcast.quantize(x, "nvfp4_torchao", global_scale=mxcast.amax(x)))
        )

    def test_an_amax_on_the_device(self):
        def halved(x, make, scheme):
            return parts(mxcast.quantize(x, scheme, global_amax=mxcast.amax(make(X / 2))))

        for scheme in ["nvfp4", "nvfp4_compressed_tensors", "fp8_tensor"]:
            with self.subTest(scheme=scheme):
                self.check(functools.partial(halved, scheme=scheme))

    def test_shapes_and_strides(self):
        for index in [np.s_[..., 3:70], np.s_[:, :5], np.s_[..., ::2], np.s_[:0]]:
            with self.subTest(index=index):
                self.check_quantize("nvfp4", view=lambda x, index=index: x[index])

    def test_casts(self):
        def there_and_back(x, _):
            codes = mxcast.cast(x, "e2m3", seed=1)
            return [codes, mxcast.cast(codes, "float16", source="e2m3")]

        self.check(there_and_back)

    def test_matmul(self):
        def products(x, make):
            q = mxcast.quantize(make(X[0]), "mxfp4")
            stack = mxcast.quantize(make(X), "nvfp4", stacked=True)
            options = {"bias": make(X[..., 0].copy()), "experts": make(np.array([1, 0], np.int32))}
            return [mxcast.matmul(x, q, dtype="float16"), mxcast.matmul(x[:, 0], stack, **options)]

        self.check(products)

    def test_training(self):
        def convert(x, make):
            rotation, ends = mxcast.Hadamard(16, 9), make(np.array([5, 5, 40], np.int32))
            both = mxcast.quantize_both(x, "nvfp4_transformer_engine", column_rotation=rotation)
            groups = mxcast.quantize(x, "nvfp4", group_ends=ends)
            stack = mxcast.quantize(x, "fp8_1x128", stacked=True, scale_rule="rceil")
            reordered = [mxcast.reorder_scales(groups, "swizzled")]
            reordered += [mxcast.reorder_scales(stack, "deep_gemm")]
            faked = mxcast.fake_quantize(x, "nvfp4", square_blocks=True)
            picked = mxcast.dequantize(both[0], rows=make(np.array([47, -1, 0], np.int32)))
            return [faked, picked, *itertools.chain(*map(parts, [*both, *reordered]))]

        self.check(convert)

    def test_stacking_and_joining(self):
        def convert(x, _):
            matrices = [mxcast.quantize(x[index], "nvfp4", global_amax=4.0) for index in (0, 1)]
            return [*parts(mxcast.stack(matrices)), *parts(mxcast.join(matrices))]

        self.check(convert)

    def test_in_place(self):
        def fill(_, make):
            x, seed = make(X), {"seed": make(np.array([-3])), "seed_offset": make(np.array(5))}
            cache = mxcast.quantize(x, "nvfp4", global_amax=4.0)
            mxcast.fake_quantize(x, "mxfp4", out=x, **seed)
            mxcast.quantize(x[0, :3], "nvfp4", out=cache, rows=make(np.array([9, -1, 9])))
            mxcast.quantize(x[:1], "nvfp4", out=cache[1:])
            return [x, *parts(cache)]

        self.check(fill)

    def test_out(self):
        def fill(x, make):
            q, whole = mxcast.quantize(make(X * 0), "nvfp4"), make(np.ones((2, 24, 320), "f2"))
            mxcast.dequantize(mxcast.quantize(x, "nvfp4", out=q), out=whole[..., ::2])
            rebuilt = mxcast.Quantized("nvfp4_torchao", q.shape, q.codes, q.scales, 2.0)
            return [whole, *parts(rebuilt)]

        self.check(fill)


def parts(q):
    scale = [] if q.global_scale is None else [q.global_scale]
    return [q.codes, q.scales, *scale, mxcast.dequantize(q)]


class CuPy(SameBits, unittest.TestCase):
    def upload(self, x):
        import cupy

        return cupy.array(x)

    def download(self, x):
        return x.get()


class Jax(SameBits, unittest.TestCase):
    def upload(self, x):
        import jax

        return jax.device_put(x, jax.devices("gpu")[0])

    def download(self, x):
        return np.asarray(x)

    def test_in_place(self):
        x = self.upload(X)
        with self.assertRaisesRegex(TypeError, "a JAX array cannot change"):
            mxcast.fake_quantize(x, "mxfp4", out=x)

    def test_out(self):
        x = self.upload(X)
        with self.assertRaisesRegex(TypeError, "a JAX array cannot change"):
            mxcast.dequantize(mxcast.quantize(x, "mxfp4"), out=x)


class Simulator(CuPy):
    @classmethod
    def setUpClass(cls):
        import simulated_cupy

        cls.cupy = sys.modules["cupy"] = simulated_cupy

    def test_work_goes_to_the_current_stream(self):
        x, stream = self.upload(X), self.cupy.STREAM
        live, stream.ptr = stream.ptr, self.cupy.make("cuStreamCreate", 0)
        self.addCleanup(setattr, stream, "ptr", live)
        self.cupy.call("cuStreamDestroy_v2", self.cupy.c_void_p(stream.ptr))
        with self.assertRaisesRegex(RuntimeError, "cuStreamGetCtx failed"):
            mxcast.amax(x)

    def test_a_graph_never_repeats_a_seed_that_was_drawn(self):
        x, stream = self.upload(X), self.cupy.c_void_p(self.cupy.STREAM.ptr)
        calls = [(mxcast.fake_quantize, "mxfp4"), (mxcast.cast, "e2m1")]
        for function, name in calls:
            first, second = (function(x, name, rounding="sr").get() for _ in range(2))
            self.assertFalse(np.array_equal(first, second))
        self.cupy.call("cuStreamBeginCapture_v2", stream, 2)
        self.addCleanup(self.cupy.call, "cuStreamEndCapture", stream, byref(c_void_p()))
        for function, name in calls:
            with self.assertRaisesRegex(RuntimeError, "would repeat the seed"):
                function(x, name, rounding="sr")

    def test_a_slower_tier_is_warned_of_once(self):
        code = "import gpu; gpu.Simulator.setUpClass(); gpu.Simulator().use_an_old_driver()"
        command = [sys.executable, "-Walways", "-c", code]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        warning = "is using the slower sm_80 kernels, because the driver cannot load sm_90/"
        self.assertEqual(done.stderr.count(warning), 1, done.stderr)

    def use_an_old_driver(self):
        """A GPU is opened once, so this needs a process of its own."""
        self.cupy.DRIVER.mxcast_sim_set_newest_ptx(7, 8)
        for scheme in ["mxfp4", "mxfp8"]:
            self.check_quantize(scheme)


class PyTorch(SameBits, unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        import torch

        cls.torch = torch

    def upload(self, x):
        return self.torch.from_numpy(x).cuda()

    def download(self, x):
        self.assertTrue(x.is_cuda)
        return x.cpu().numpy()

    def test_a_graph_captures_work_on_the_current_stream(self):
        x = self.torch.zeros(X.shape, dtype=self.torch.bfloat16, device="cuda")
        q, graph = mxcast.quantize(x, "nvfp4"), self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(graph):
            mxcast.quantize(x, "nvfp4", out=q)
        x.copy_(self.upload(X))
        graph.replay()
        self.assertTrue(q.codes.cpu().equal(mxcast.quantize(x.cpu(), "nvfp4").codes))

    def test_a_graph_captures_an_amax_and_a_scale_by_value(self):
        x = self.torch.zeros(X.shape, device="cuda")

        def doubled(x):
            q = mxcast.quantize(x, "nvfp4", global_amax=mxcast.amax(x))
            return mxcast.dequantize(
                mxcast.Quantized("nvfp4_torchao", q.shape, q.codes, q.scales, 2.0)
            )

        doubled(x)
        with self.torch.cuda.graph(graph := self.torch.cuda.CUDAGraph()):
            found = doubled(x)
        x.copy_(self.upload(X))
        graph.replay()
        self.assertTrue(found.cpu().equal(doubled(x.cpu())))

    def in_new_process(self, method, **variables):
        """A process opens a GPU once, loads a kernel once, and has one allocator."""
        code = f"import gpu; gpu.PyTorch.setUpClass(); gpu.PyTorch().{method.__name__}()"
        folder, environment = os.path.dirname(os.path.abspath(__file__)), os.environ | variables
        subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, check=True)

    def test_a_first_call_in_a_capture_says_to_warm_up(self):
        self.in_new_process(self.capture_first_calls)

    def capture_first_calls(self):
        """The first has yet to open the GPU, and the second only to load a kernel."""
        x = self.upload(X)
        for scheme in ["mxint8", "fp8_row"]:
            with self.torch.cuda.graph(graph := self.torch.cuda.CUDAGraph()):
                with self.assertRaisesRegex(RuntimeError, "warm up"):
                    mxcast.quantize(x, scheme)
                doubled = x * 2
            graph.replay()
            self.assertTrue(doubled.equal(x * 2))
            self.check_quantize(scheme)

    def test_a_graph_captures_new_tensors_under_each_allocator(self):
        for setting in ["backend:cudaMallocAsync", "expandable_segments:True"]:
            with self.subTest(setting=setting):
                self.in_new_process(self.use_new_tensors, PYTORCH_CUDA_ALLOC_CONF=setting)

    def use_new_tensors(self):
        self.test_a_graph_captures_an_amax_and_a_scale_by_value()
        # Expandable segments map a tensor of this size in several pieces.
        self.check_quantize("mxfp4", np.tile(X, (4096, 1, 1)))

    def test_each_replay_of_a_graph_draws_new_bits(self):
        x, offset = self.upload(X), self.torch.zeros((), dtype=self.torch.int64, device="cuda")
        found = mxcast.fake_quantize(x, "nvfp4", seed=7, seed_offset=offset)
        with self.torch.cuda.graph(graph := self.torch.cuda.CUDAGraph()):
            mxcast.fake_quantize(x, "nvfp4", seed=7, seed_offset=offset, out=found)
            offset += X.size
        for step in range(2):
            graph.replay()
            expected = mxcast.fake_quantize(X, "nvfp4", seed=7, seed_offset=step * X.size)
            self.assertEqual(self.download(found).tobytes(), expected.tobytes())

    def test_each_replay_of_a_graph_draws_a_seed_or_the_capture_is_refused(self):
        x = self.upload(X)
        mxcast.fake_quantize(x, "mxfp4", rounding="sr"), mxcast.cast(x, "e2m1", rounding="sr")
        with self.torch.cuda.graph(graph := self.torch.cuda.CUDAGraph()):
            found = mxcast.fake_quantize(x, "mxfp4", rounding="sr")
            with self.assertRaisesRegex(RuntimeError, "would repeat the seed"):
                mxcast.cast(x, "e2m1", rounding="sr")
        graph.replay()
        first = found.clone()
        graph.replay()
        self.assertFalse(first.equal(found))

    def test_the_compilers_graphs_replay_the_operators(self):
        def convert(x):
            weights = mxcast.quantize(x[0], "nvfp4")
            return mxcast.matmul(mxcast.fake_quantize(x, "mxfp8", seed=3), weights)

        compiled = self.torch.compile(convert, fullgraph=True, mode="reduce-overhead")
        for size in (1, 3, 5, 7):
            found = compiled(self.upload(X * size))
            self.assertEqual(self.download(found).tobytes(), convert(X * size).tobytes())

    def test_the_compilers_graphs_leave_out_a_product_that_waits(self):
        import mxcast.torch

        stack = mxcast.quantize(self.upload(X), "fp8_row", stacked=True)
        x = self.upload(X[0, :2])

        def product(experts):
            arguments = {"x": x + 1, "q": stack, "experts": experts, "transposed": True}
            return mxcast._pytorch.products.run("decoded_product", arguments) + 1

        compiled = self.torch.compile(product, fullgraph=True, mode="reduce-overhead")
        for experts in [[0, 1], [1, 1], [1, 0], [0, 0]]:
            experts = self.upload(np.array(experts))
            self.assertTrue(compiled(experts).equal(product(experts)))

    def test_scaled_mm_reads_our_fp8(self):
        """Its block modes need sm_90."""
        torch, functional = self.torch, self.torch.nn.functional
        sizes = torch.randn(2, 256, 5, 1, device="cuda").exp()
        x, w = (torch.randn(2, 256, 5, 128, device="cuda") * sizes).flatten(-2)
        kinds = functional.ScalingType
        for layout, *sides in [
            ("linear", ("fp8_tensor", kinds.TensorWise), ("fp8_tensor", kinds.TensorWise)),
            ("linear", ("fp8_row", kinds.RowWise), ("fp8_row", kinds.RowWise)),
            (
                "scaled_mm",
                ("fp8_1x128", kinds.BlockWise1x128),
                ("fp8_128x128", kinds.BlockWise128x128),
            ),
        ]:
            with self.subTest(sides=sides):
                (of_x, kind_a), (of_w, kind_b) = sides
                a = mxcast.quantize(x, of_x, scale_layout=layout)
                b = mxcast.quantize(w, of_w, scale_layout=layout)
                codes = a.codes.view(torch.float8_e4m3fn), b.codes.view(torch.float8_e4m3fn).t()
                scale_a = a.scales if layout == "linear" else a.scales.t()
                found = functional.scaled_mm(*codes, scale_a, kind_a, b.scales.t(), kind_b)
                expected = mxcast.dequantize(a) @ mxcast.dequantize(b).T
                self.assertLess((found - expected).norm() / expected.norm(), 0.005)

    def test_devices_do_not_mix(self):
        with self.assertRaisesRegex(
            ValueError, "out is on the CPU, but the call is for CUDA device"
        ):
            mxcast.dequantize(
                mxcast.quantize(self.upload(X), "mxfp4"), out=self.torch.ones(X.shape)
            )


if __name__ == "__main__":
    unittest.main() if len(sys.argv) > 1 else sys.exit(__doc__)
