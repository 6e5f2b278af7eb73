//! The instructions that compute one register from others, with the PTX ISA's meaning.
//!
//! A register holds 64 bits whatever its type. An operation reads only as many as its type has.

use crate::double;
use crate::float::{self, Float, sum_to_odd};
use crate::parse::Slot;
use crate::registers::Registers;
use crate::variables::LOCAL_WINDOW;

pub const LANES: usize = 32;
pub type Lanes = [u64; LANES];
/// It takes the registers, the output, the inputs and the active lanes.
pub type Operation = Box<dyn Fn(&mut Registers, Slot, [Slot; 3], u32) + Send + Sync>;

pub fn each_lane(compute: impl Fn(u64, u64, u64) -> u64 + Send + Sync + 'static) -> Operation {
    Box::new(move |registers, out, [a, b, c], active| {
        let (mut values, a, b, c) = ([0; LANES], &registers[a], &registers[b], &registers[c]);
        // No operation can fail, so inactive lanes compute too, which lets the loop be vectorized.
        for lane in 0..LANES {
            values[lane] = compute(a[lane], b[lane], c[lane]);
        }
        registers.set(out, &values, active);
    })
}

/// The lanes whose bits are set.
pub fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lowest
    })
}

pub fn low_bits(value: u64, bits: u32) -> u64 {
    value & u64::MAX >> (64 - bits)
}

/// The operation for an opcode with that many inputs, if it is known.
pub fn decode(opcode: &[&str], inputs: usize) -> Option<Operation> {
    match (opcode, inputs) {
        (["cvt", rest @ ..], _) => convert(rest, inputs),
        (["cvta", "to", "global", "u64"], 1) => decode(&["mov", "b64"], 1),
        (["cvta", "local", "u64"], 1) => Some(each_lane(|a, _, _| a.wrapping_add(LOCAL_WINDOW))),
        (["cvta", "to", "local", "u64"], 1) => {
            Some(each_lane(|a, _, _| a.wrapping_sub(LOCAL_WINDOW)))
        }
        (["selp", "f32"], 3) => decode(&["selp", "b32"], 3),
        (["selp", "f64"], 3) => decode(&["selp", "b64"], 3),
        (["setp", test, "f32"], 2) => compare_floats(test, |register| float::F32.value(register)),
        (["setp", test, "f64"], 2) => compare_floats(test, f64::from_bits),
        ([name @ .., "f64"], _) => double::decode(name, inputs),
        (["mul", "rz", "f32"], 2) => Some(each_lane(|a, b, _| {
            float::F32.toward_zero(float::F32.value(a) * float::F32.value(b))
        })),
        (["mul", "rp", "f32"], 2) => {
            Some(each_lane(|a, b, _| float::F32.upward(float::F32.value(a) * float::F32.value(b))))
        }
        // Each of these gives the nearest result, which is one of those that the ISA allows.
        (["ex2", "approx", "ftz", "f32"], 1) => Some(flushing(f64::exp2)),
        (["rcp", "approx", "ftz", "f32"], 1) => Some(flushing(f64::recip)),
        (["copysign", "f32"], 2) => {
            Some(each_lane(|sign, value, _| sign & 0x8000_0000 | value & 0x7fff_ffff))
        }
        (["shf", "l", "wrap", "b32"], 3) => Some(each_lane(|low, high, count| {
            (high << 32 | low_bits(low, 32)) << (count & 31) >> 32
        })),
        (["shf", "r", "wrap", "b32"], 3) => Some(each_lane(|low, high, count| {
            low_bits((high << 32 | low_bits(low, 32)) >> (count & 31), 32)
        })),
        (["dp4a", "s32", "s32"], 3) => Some(each_lane(|a, b, sum| {
            let product =
                |shift: u32| i32::from((a >> shift) as i8) * i32::from((b >> shift) as i8);
            (sum as u32).wrapping_add_signed([0, 8, 16, 24].map(product).iter().sum()).into()
        })),
        (["prmt", "b32"], 3) => Some(each_lane(permute)),
        ([name @ .., "f32"], _) => floating(name, inputs, float::F32),
        (["min", "u16x2"], 2) => Some(each_lane(|a, b, _| {
            [0xffff, 0xffff_0000].into_iter().map(|half| (a & half).min(b & half)).sum()
        })),
        (["max", "NaN", "f16x2"], 2) => Some(max_or_canonical_nan(float::F16)),
        (["max", "NaN", "bf16x2"], 2) => Some(max_or_canonical_nan(float::BF16)),
        ([name @ .., "f16x2"], _) => floating(name, inputs, float::F16),
        ([name @ .., "bf16x2"], _) => floating(name, inputs, float::BF16),
        ([name @ .., kind], _) => integer(name, inputs, Integer::named(kind)?),
        _ => None,
    }
}

/// A function of an `f32`, whose input and result become zeros if they are subnormal.
fn flushing(function: fn(f64) -> f64) -> Operation {
    let flush = |bits: u64| if bits & 0x7f80_0000 == 0 { bits & 0x8000_0000 } else { bits };
    each_lane(move |a, _, _| flush(float::F32.nearest(function(float::F32.value(flush(a))))))
}

/// `lop3`: each bit of the result is the table's entry for the three input bits.
pub fn lookup_logic(table: u64) -> Operation {
    let entries: [u64; 8] = std::array::from_fn(|entry| (table >> entry & 1) * 0xffff_ffff);
    each_lane(move |a, b, c| {
        let matching = |input: u64, bit: usize| if bit == 0 { !input } else { input };
        let term = |at: usize| matching(a, at & 4) & matching(b, at & 2) & matching(c, at & 1);
        (0..8).fold(0, |all, at| all | entries[at] & term(at))
    })
}

fn permute(a: u64, b: u64, selector: u64) -> u64 {
    let bytes = (low_bits(a, 32) | b << 32).to_le_bytes();
    let pick = |position: u64| {
        let nibble = selector >> (4 * position);
        let byte = bytes[nibble as usize & 7];
        u64::from(if nibble & 8 == 0 { byte } else { (byte >> 7) * 0xff }) << (8 * position)
    };
    (0..4).map(pick).sum()
}

#[derive(Clone, Copy)]
struct Integer {
    bits: u32,
    signed: bool,
}

impl Integer {
    fn named(kind: &str) -> Option<Self> {
        let bits = match kind.strip_prefix(['b', 'u', 's']) {
            Some(bits @ ("8" | "16" | "32" | "64")) => bits.parse().ok()?,
            _ => (kind == "pred").then_some(1)?,
        };
        Some(Self { bits, signed: kind.starts_with('s') })
    }

    /// The number that a register holds.
    fn read(self, register: u64) -> i128 {
        let spare = 64 - self.bits;
        if self.signed {
            ((register << spare) as i64 >> spare).into()
        } else {
            low_bits(register, self.bits).into()
        }
    }
}

fn integer(name: &[&str], inputs: usize, kind: Integer) -> Option<Operation> {
    let bits = kind.bits;
    macro_rules! exact {
        (|$a:pat_param, $b:pat_param, $c:pat_param| $result:expr) => {
            each_lane(move |a, b, c| {
                let ($a, $b, $c) = (kind.read(a), kind.read(b), kind.read(c));
                low_bits($result as u64, bits)
            })
        };
    }
    // The low bits of these results depend neither on the operands' higher bits nor on their signedness.
    let mask = low_bits(u64::MAX, bits);
    macro_rules! modular {
        (|$a:pat_param, $b:pat_param, $c:pat_param| $result:expr) => {
            each_lane(move |$a, $b, $c| $result & mask)
        };
    }
    // A shift's count is a u32 whatever the type, and counts past the width act as the width.
    let count = move |register: u64| (register as u32).min(bits);
    Some(match (name, inputs) {
        (["mov"], 1) => modular!(|a, _, _| a),
        (["not"], 1) => modular!(|a, _, _| !a),
        (["neg"], 1) => modular!(|a, _, _| a.wrapping_neg()),
        (["clz"], 1) => {
            each_lane(move |a, _, _| (low_bits(a, bits).leading_zeros() + bits - 64).into())
        }
        (["popc"], 1) => each_lane(move |a, _, _| low_bits(a, bits).count_ones().into()),
        (["and"], 2) => modular!(|a, b, _| a & b),
        (["or"], 2) => modular!(|a, b, _| a | b),
        (["xor"], 2) => modular!(|a, b, _| a ^ b),
        (["add"], 2) => modular!(|a, b, _| a.wrapping_add(b)),
        (["sub"], 2) => modular!(|a, b, _| a.wrapping_sub(b)),
        (["min"], 2) => exact!(|a, b, _| a.min(b)),
        (["max"], 2) => exact!(|a, b, _| a.max(b)),
        (["mul", "lo"], 2) => modular!(|a, b, _| a.wrapping_mul(b)),
        (["mul", "hi"], 2) => exact!(|a, b, _| a.wrapping_mul(b) >> bits),
        (["mad", "lo"], 3) => modular!(|a, b, c| a.wrapping_mul(b).wrapping_add(c)),
        // Division by zero gives an unspecified value.
        (["div"], 2) => exact!(|a, b, _| a.checked_div(b).unwrap_or(0x5a5a_5a5a_5a5a_5a5a)),
        (["rem"], 2) => exact!(|a, b, _| a.checked_rem(b).unwrap_or(0x5a5a_5a5a_5a5a_5a5a)),
        (["mul", "wide"], 2) if bits < 64 => {
            each_lane(move |a, b, _| low_bits((kind.read(a) * kind.read(b)) as u64, 2 * bits))
        }
        (["mad", "wide"], 3) if bits < 64 => each_lane(move |a, b, c| {
            low_bits(((kind.read(a) * kind.read(b)) as u64).wrapping_add(c), 2 * bits)
        }),
        (["shl"], 2) => modular!(|a, b, _| a.unbounded_shl(count(b))),
        (["shr"], 2) if !kind.signed => modular!(|a, b, _| (a & mask).unbounded_shr(count(b))),
        (["shr"], 2) => each_lane(move |a, b, _| low_bits((kind.read(a) >> count(b)) as u64, bits)),
        (["bfe"], 3) => each_lane(move |a, start, len| match count(len & 0xff) {
            0 => 0,
            len => {
                let field = (kind.read(a) >> count(start & 0xff)) as u64;
                low_bits(Integer { bits: len, ..kind }.read(field) as u64, bits)
            }
        }),
        (["selp"], 3) => modular!(|a, b, choice| if choice & 1 == 1 { a } else { b }),
        (["setp", test], 2) => {
            let outcomes = outcomes(test)?;
            each_lane(move |a, b, _| {
                outcomes[(kind.read(a).cmp(&kind.read(b)) as i8 + 1) as usize].into()
            })
        }
        _ => return None,
    })
}

/// A comparison's result when the first operand is less, equal and greater.
fn outcomes(test: &str) -> Option<[bool; 3]> {
    Some(match test {
        "eq" => [false, true, false],
        "ne" => [true, false, true],
        "lt" => [true, false, false],
        "le" => [true, true, false],
        "gt" => [false, false, true],
        "ge" => [false, true, true],
        _ => return None,
    })
}

/// A test whose name ends in `u` is also true if either operand is NaN.
fn compare_floats(
    test: &str,
    value: impl Fn(u64) -> f64 + Send + Sync + 'static,
) -> Option<Operation> {
    let (outcomes, unordered) = match test {
        "nan" => ([false; 3], true),
        "num" => ([true; 3], false),
        _ => (outcomes(test.trim_end_matches('u'))?, test.ends_with('u')),
    };
    Some(each_lane(move |a, b, _| {
        let order = value(a).partial_cmp(&value(b));
        order.map_or(unordered, |order| outcomes[(order as i8 + 1) as usize]).into()
    }))
}

/// Arithmetic on one `f32`, or on two packed values. Products of these types are exact in an `f64`.
fn floating(name: &[&str], inputs: usize, kind: Float) -> Option<Operation> {
    fn packed(
        kind: Float,
        compute: impl Fn(f64, f64, f64) -> f64 + Send + Sync + 'static,
    ) -> Operation {
        // Each arm has its format as a constant, which makes f32's conversions the host's own.
        match kind {
            float::F32 => {
                let value = |register: u64| float::F32.value(register);
                each_lane(move |a, b, c| float::F32.nearest(compute(value(a), value(b), value(c))))
            }
            float::F16 => each_lane(move |a, b, c| on_halves(float::F16, [a, b, c], &compute)),
            _ => each_lane(move |a, b, c| on_halves(float::BF16, [a, b, c], &compute)),
        }
    }
    #[inline(always)]
    fn on_halves(kind: Float, [a, b, c]: [u64; 3], compute: impl Fn(f64, f64, f64) -> f64) -> u64 {
        let mut result = 0;
        for shift in [0, 16] {
            let value = |register: u64| kind.value(low_bits(register >> shift, 16));
            result |= kind.nearest(compute(value(a), value(b), value(c))) << shift;
        }
        result
    }
    Some(match (name, inputs) {
        (["abs"], 1) => packed(kind, |a, _, _| a.abs()),
        (["neg"], 1) => packed(kind, |a, _, _| -a),
        (["add", "rn"], 2) => packed(kind, |a, b, _| sum_to_odd(a, b)),
        (["sub", "rn"], 2) => packed(kind, |a, b, _| sum_to_odd(a, -b)),
        // An f64 has over twice the precision, so a quotient or a root rounds the same by way of one.
        (["div", "rn"], 2) => packed(kind, |a, b, _| a / b),
        (["rcp", "rn"], 1) => packed(kind, |a, _, _| 1.0 / a),
        (["sqrt", "rn"], 1) => packed(kind, |a, _, _| a.sqrt()),
        (["mul", "rn"], 2) => packed(kind, |a, b, _| a * b),
        (["fma", "rn"], 3) => packed(kind, |a, b, c| sum_to_odd(a * b, c)),
        ([which @ ("min" | "max"), modifiers @ ..], 2) => {
            let (keeps_nan, xorsign) = match modifiers {
                [] => (false, false),
                ["xorsign", "abs"] => (false, true),
                ["NaN", "xorsign", "abs"] => (true, true),
                _ => return None,
            };
            let is_max = *which == "max";
            packed(kind, move |a, b, _| extreme(a, b, is_max, keeps_nan, xorsign))
        }
        _ => return None,
    })
}

/// `max.NaN` on two 16-bit values, whose NaN the ISA does fix: every bit but the sign is set.
fn max_or_canonical_nan(kind: Float) -> Operation {
    each_lane(move |a, b, _| {
        let half = |shift: u32| {
            let [a, b] = [a, b].map(|register| low_bits(register >> shift, 16));
            // With the sign bit flipped, and a negative value's other bits too, values order as bits do.
            let order = |bits: u64| bits ^ if bits < kind.sign() { kind.sign() } else { 0xffff };
            let larger = if order(a) > order(b) { a } else { b };
            (if kind.is_nan(a) | kind.is_nan(b) { kind.sign() - 1 } else { larger }) << shift
        };
        half(0) | half(16)
    })
}

pub fn extreme(a: f64, b: f64, is_max: bool, keeps_nan: bool, xorsign: bool) -> f64 {
    let sign = if a.is_sign_negative() == b.is_sign_negative() { 1.0 } else { -1.0 };
    let (a, b) = if xorsign { (a.abs(), b.abs()) } else { (a, b) };
    let chosen = match (a.is_nan(), b.is_nan()) {
        (true, _) | (_, true) if keeps_nan => a + b,
        (true, _) => b,
        (_, true) => a,
        // The total order puts -0 below +0, as the ISA does.
        _ if a.total_cmp(&b).is_gt() == is_max => a,
        _ => b,
    };
    if xorsign { chosen.copysign(sign) } else { chosen }
}

fn convert(modifiers: &[&str], inputs: usize) -> Option<Operation> {
    // The first input goes to the upper half.
    let pair = |to: Float, round: fn(Float, f64) -> u64| {
        // A 6-bit code has a byte to itself.
        let width = to.bits().next_power_of_two();
        each_lane(move |a, b, _| {
            round(to, float::F32.value(a)) << width | round(to, float::F32.value(b))
        })
    };
    let single = |to: Float, from: Float| each_lane(move |a, _, _| to.nearest(from.value(a)));
    let widened = |from: Float| {
        each_lane(move |a, _, _| {
            let half = |code: u64| float::F16.nearest(from.value(low_bits(code, from.bits())));
            half(a >> from.bits()) << 16 | half(a)
        })
    };
    Some(match (modifiers, inputs) {
        (["rn", "f16x2", "e4m3x2"], 1) => widened(float::E4M3),
        (["rn", "f16x2", "e5m2x2"], 1) => widened(float::E5M2),
        (["rn", "f16x2", "e2m1x2"], 1) => widened(float::E2M1),
        (["f32", "f16"], 1) => single(float::F32, float::F16),
        (["rn", "f16", "f32"], 1) => single(float::F16, float::F32),
        (["rn", "f16x2", "f32"], 2) => pair(float::F16, Float::nearest),
        (["rn", "bf16x2", "f32"], 2) => pair(float::BF16, Float::nearest),
        (["rn", "satfinite", "e4m3x2", "f32"], 2) => pair(float::E4M3, Float::nearest_finite),
        (["rn", "satfinite", "e5m2x2", "f32"], 2) => pair(float::E5M2, Float::nearest_finite),
        (["rn", "satfinite", "e2m3x2", "f32"], 2) => pair(float::E2M3, Float::nearest_finite),
        (["rn", "satfinite", "e3m2x2", "f32"], 2) => pair(float::E3M2, Float::nearest_finite),
        (["rn", "satfinite", "e2m1x2", "f32"], 2) => pair(float::E2M1, Float::nearest_finite),
        (["f64", "f32"], 1) => each_lane(|a, _, _| double::register(float::F32.value(a), a)),
        (["rn", "f32", "f64"], 1) => each_lane(|a, _, _| float::F32.nearest(f64::from_bits(a))),
        (["rn", "f64", from @ ("s32" | "u32")], 1) => {
            let from = Integer::named(from)?;
            each_lane(move |a, _, _| (from.read(a) as f64).to_bits())
        }
        (["rzi", to @ ("s32" | "u32"), from @ ("f32" | "f64")], 1) => {
            let (is_signed, is_double) = (*to == "s32", *from == "f64");
            each_lane(move |a, _, _| {
                match if is_double { f64::from_bits(a) } else { float::F32.value(a) } {
                    value if value.is_nan() => u64::from(is_double) << 31,
                    // These casts truncate and clamp, as the instruction does.
                    value if is_signed => (value as i32 as u32).into(),
                    value => (value as u32).into(),
                }
            })
        }
        (["rn", "f32", from], 1) => {
            let from = Integer::named(from)?;
            each_lane(move |a, _, _| (from.read(a) as f32).to_bits().into())
        }
        ([to, from], 1) => {
            let (to, from) = (Integer::named(to)?, Integer::named(from)?);
            // A register wider than the result's type is filled by that type's signedness.
            each_lane(move |a, _, _| to.read(from.read(a) as u64) as u64)
        }
        _ => return None,
    })
}
