"""Write the elementary functions' golden tables: `python make_functions.py FOLDER`.

Needs mpmath (1.3.0), which gives the values; oracle.py rounds them. mpmath has no signed zero, and
gives complex results outside a domain, so those cases follow IEEE 754 as `evaluate` spells out.
"""

import random
import struct
import sys
import zlib
from fractions import Fraction
from pathlib import Path

import oracle
from mpmath import mp, mpf
from oracle import INF, NAN

mp.prec = 600
# Dropping the last bits of a result makes one such as log10(1000) exact.
KEPT_BITS = 400
# Far outside every format's range, and small enough for a Fraction.
LIMIT = mpf(2) ** 200

FORMATS = ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e2m3", "e3m2", "e2m1"]
FUNCTIONS = {
    "abs": abs,
    "sqrt": mp.sqrt,
    "cbrt": mp.cbrt,
    "exp": mp.exp,
    "exp2": lambda x: mp.power(2, x),
    "exp10": lambda x: mp.power(10, x),
    "expm1": mp.expm1,
    "log": mp.log,
    "log2": lambda x: mp.log(x) / mp.ln2,
    "log10": lambda x: mp.log(x) / mp.ln10,
    "log1p": lambda x: mp.log(1 + x),
    "sin": mp.sin,
    "cos": mp.cos,
    "tan": mp.tan,
    "sinpi": mp.sinpi,
    "cospi": mp.cospi,
    "tanpi": lambda x: mp.sinpi(x) / mp.cospi(x) if mp.cospi(x) else mp.sinpi(x) * mp.inf,
    "asin": mp.asin,
    "acos": mp.acos,
    "atan": mp.atan,
    "sinh": mp.sinh,
    "cosh": mp.cosh,
    "tanh": mp.tanh,
    "asinh": mp.asinh,
    "acosh": mp.acosh,
    "atanh": mp.atanh,
    "erf": mp.erf,
}
ODD = set("cbrt sin tan sinpi tanpi asin atan sinh tanh asinh atanh erf".split())
KEEP_NEGATIVE_ZERO = {"sqrt", "expm1", "log1p"}


def to_mpf(negative, magnitude):
    x = mp.inf if magnitude is INF else mpf(magnitude.numerator) / magnitude.denominator
    return -x if negative else x


def from_mpf(y):
    """A real result as oracle.py's (negative, magnitude)."""
    if mp.im(y) != 0 or mp.isnan(y):
        return False, NAN
    y = mp.re(y)
    if mp.isinf(y):
        return y < 0, INF
    if y == 0:
        return False, Fraction(0)
    with mp.workprec(KEPT_BITS):
        mantissa, exponent = (+min(max(abs(y), 1 / LIMIT), LIMIT)).man_exp
    return y < 0, mantissa * oracle.pow2(exponent)


def evaluate(name, negative, magnitude):
    if magnitude is NAN:
        return False, NAN
    if name in ODD and negative:
        is_negative, result = evaluate(name, False, magnitude)
        return not is_negative, result
    if name in KEEP_NEGATIVE_ZERO and magnitude == 0:
        return negative, magnitude
    if name == "tanpi" and magnitude is not INF and magnitude.denominator == 1:
        return magnitude % 2 == 1, Fraction(0)
    return from_mpf(FUNCTIONS[name](to_mpf(negative, magnitude)))


def hypot(x, y):
    if x is INF or y is INF:
        return False, INF
    if x is NAN or y is NAN:
        return False, NAN
    return from_mpf(mp.hypot(to_mpf(False, x), to_mpf(False, y)))


def encode(fmt, result, rounding="rne"):
    """Not saturating, and with the first NaN for any."""
    code = oracle._round(oracle.FORMATS[fmt], *result, False, rounding, 0)
    return oracle.FORMATS[fmt].nan_code if oracle.value(fmt, code)[1] is NAN else code


def values(fmt):
    return [oracle.value(fmt, code) for code in range(1 << oracle.FORMATS[fmt].bits)]


def narrow_rows():
    yield "function", "format", "results"
    for name in FUNCTIONS:
        for fmt in FORMATS:
            yield name, fmt, bytes(encode(fmt, evaluate(name, *x)) for x in values(fmt)).hex()


def hypot_rows():
    yield "format", "crc32"
    for fmt in FORMATS:
        magnitudes = [magnitude for _, magnitude in values(fmt)]
        codes = bytes(encode(fmt, hypot(x, y)) for x in magnitudes for y in magnitudes)
        yield fmt, f"{zlib.crc32(codes):08x}"


def f32_inputs(name):
    """Special values, the ends of ranges, angles that are hard to reduce, and seeded samples."""
    numbers = [0, 0.25, 0.5, 1, 1.5, 2, 3, 10, 1000, 35.90982, 88.7, 103, 2**23 + 1, 2**24]
    magnitudes = [int.from_bytes(struct.pack(">f", number)) for number in numbers]
    magnitudes += [1, 0x3F7FFFFF, 0x3F800001, 0x40490FDB, 0x6F79BE45, 0x7F7FFFFF, 0x7F800000]
    samples = random.Random(name)
    magnitudes += [samples.randrange(0x3C000000, 0x41800000) for _ in range(6)]
    return [sign | bits for bits in [*magnitudes, 0x7F800001] for sign in (0, 1 << 31)]


def f32_rows():
    yield "function", "input", "nearest", "other"
    for name in FUNCTIONS:
        for bits in f32_inputs(name):
            result = evaluate(name, *oracle.value("f32", bits))
            nearest, lower, upper = (encode("f32", result, way) for way in ("rne", "zero", "up"))
            other = lower if nearest == upper else upper
            yield name, f"{bits:08x}", f"{nearest:08x}", "-" if other == nearest else f"{other:08x}"


def main():
    tables = {"narrow": narrow_rows(), "hypot_digests": hypot_rows(), "f32": f32_rows()}
    for name, rows in tables.items():
        Path(sys.argv[1], f"{name}.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
