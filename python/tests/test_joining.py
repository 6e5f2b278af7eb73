"""Several matrices as one value."""

import mxcast
import numpy as np
import pytest
from kinds import bits, contents, weights

X = weights(np.random.default_rng(1), 3, 128, 96)


@pytest.mark.parametrize("scheme", ["nvfp4", "mxfp6", "fp8_tensor", "fp8_128x128"])
def test_a_stack_is_what_quantizing_one_gives(kind, scheme):
    found = mxcast.stack(mxcast.quantize(kind.of(matrix), scheme) for matrix in X)
    expected = mxcast.quantize(X, scheme, stacked=True)
    assert (found.shape, found.stacked, contents(found)) == (X.shape, True, contents(expected))
    assert isinstance(found.codes, kind.array_class)


@pytest.mark.parametrize("scale_layout", ["linear", "swizzled"])
def test_joined_matrices_are_what_quantizing_their_rows_gives(kind, scale_layout):
    options = {"global_amax": np.abs(X).max(), "scale_layout": scale_layout}
    parts = [X[0], X[1], X[2, :5]]
    found = mxcast.join([mxcast.quantize(kind.of(each), "nvfp4", **options) for each in parts])
    expected = mxcast.quantize(np.concatenate(parts), "nvfp4", **options)
    assert (found.shape, contents(found)) == ((261, 96), contents(expected))
    assert bits(found.dequantize()) == bits(expected.dequantize())


def test_what_does_not_go_together_is_refused():
    first, second = (mxcast.quantize(matrix, "nvfp4") for matrix in X[:2])
    for function, matrices, error, message in [
        (mxcast.join, [first, second], ValueError, "their global scales differ"),
        (mxcast.stack, [first, second[:4]], ValueError, "one is 128x96 .*, and another 4x96"),
        (mxcast.stack, [first, second.to(dtype="f16")], ValueError, "another to float16"),
        (mxcast.stack, [mxcast.quantize(X, "mxfp4")], ValueError, "must have two axes"),
        (mxcast.stack, [first, X[0]], TypeError, "each matrix must be a Quantized"),
        (mxcast.join, [], ValueError, "no matrices to join"),
    ]:
        with pytest.raises(error, match=message):
            function(matrices)
