"""A GPU gives the CPU's bits. It needs only NumPy and the array library, as GPU machines have.

usage: gpu.py PyTorch | CuPy | Jax | Simulator
"""

import functools
import itertools
import subprocess
import sys
import unittest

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
        self.check_quantize("nvfp4", orientation="columns", global_scale=0.5)
        self.check(lambda x, _: sum(map(parts, mxcast.quantize_both(x, "nvfp4")), []))
        self.check(lambda x, _: parts(mxcast.quantize(x, "nvfp4", global_scale=mxcast.amax(x))))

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
            q, stack = mxcast.quantize(make(X[0]), "mxfp4"), mxcast.quantize(make(X), "nvfp4")
            options = {
                "bias": make(X[..., 0].copy()),
                "experts": make(np.array([1, 0], np.int32)),
                "global_scales": make(np.array([0.5, 3], np.float32)),
            }
            return [mxcast.matmul(x, q, dtype="float16"), mxcast.matmul(x[:, 0], stack, **options)]

        self.check(products)

    def test_out(self):
        def fill(x, make):
            q, whole = mxcast.quantize(make(X * 0), "nvfp4"), make(np.ones((2, 24, 320), "f2"))
            mxcast.dequantize(mxcast.quantize(x, "nvfp4", out=q), out=whole[..., ::2])
            rebuilt = mxcast.Quantized("nvfp4", q.shape, q.codes, q.scales, 2.0)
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

    def test_a_slower_tier_is_warned_of_once(self):
        code = "import gpu; gpu.Simulator.setUpClass(); gpu.Simulator().use_an_old_driver()"
        command = [sys.executable, "-Walways", "-c", code]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        warning = "RuntimeWarning: mxcast is using its slower sm_80 kernels: the driver cannot load"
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
            return mxcast.dequantize(mxcast.Quantized("nvfp4", q.shape, q.codes, q.scales, 2.0))

        doubled(x)
        with self.torch.cuda.graph(graph := self.torch.cuda.CUDAGraph()):
            found = doubled(x)
        x.copy_(self.upload(X))
        graph.replay()
        self.assertTrue(found.cpu().equal(doubled(x.cpu())))

    def test_devices_do_not_mix(self):
        with self.assertRaisesRegex(ValueError, "is on the CPU, but the call is for CUDA device"):
            mxcast.dequantize(
                mxcast.quantize(self.upload(X), "mxfp4"), out=self.torch.ones(X.shape)
            )


if __name__ == "__main__":
    unittest.main() if len(sys.argv) > 1 else sys.exit(__doc__)
