//! The instructions that span a warp: each lane's results depend on other lanes' registers.

use crate::alu::{LANES, Lanes, lanes};
use crate::float::{F16, F32};
use crate::{Result, code, fault};

#[derive(Clone, Copy)]
pub enum Collective {
    Shuffle(Shuffle),
    /// `vote`, from a bit for each named lane whose predicate is set, and one for each named lane.
    Vote(fn(u32, u32) -> u32),
    /// `redux`.
    Reduce(fn(u32, u32) -> u32),
    /// `mma` on signed bytes, of 16 rows and 8 columns, whose sums have so many terms.
    MultiplyBytes {
        depth: usize,
    },
    /// `mma` on f16, of 16 rows and 8 columns, with `f32` sums of 16 terms.
    MultiplyHalves,
}

#[derive(Clone, Copy)]
pub enum Shuffle {
    Down,
    Butterfly,
    Index,
}

impl Collective {
    /// The instruction, and its numbers of outputs and of inputs. A mask of lanes is the last input.
    pub fn decode(opcode: &[&str]) -> Option<(Self, usize, usize)> {
        Some(match *opcode {
            ["shfl", "sync", "down", "b32"] => (Self::Shuffle(Shuffle::Down), 1, 4),
            ["shfl", "sync", "bfly", "b32"] => (Self::Shuffle(Shuffle::Butterfly), 1, 4),
            ["shfl", "sync", "idx", "b32"] => (Self::Shuffle(Shuffle::Index), 1, 4),
            ["vote", "sync", "any", "pred"] => (Self::Vote(|set, _| (set != 0).into()), 1, 2),
            ["vote", "sync", "all", "pred"] => (Self::Vote(|set, all| (set == all).into()), 1, 2),
            ["vote", "sync", "ballot", "b32"] => (Self::Vote(|set, _| set), 1, 2),
            ["redux", "sync", "max", "u32"] => (Self::Reduce(u32::max), 1, 2),
            ["redux", "sync", "add", "u32" | "s32"] => (Self::Reduce(u32::wrapping_add), 1, 2),
            ["mma", "sync", "aligned", shape, "row", "col", "s32", "s8", "s8", "s32"] => {
                match shape {
                    "m16n8k16" => (Self::MultiplyBytes { depth: 16 }, 4, 7),
                    "m16n8k32" => (Self::MultiplyBytes { depth: 32 }, 4, 10),
                    _ => return None,
                }
            }
            ["mma", "sync", "aligned", "m16n8k16", "row", "col", "f32", "f16", "f16", "f32"] => {
                (Self::MultiplyHalves, 4, 10)
            }
            _ => return None,
        })
    }

    /// The lanes that a lane waits for, given its last input.
    pub fn members(self, last_input: u64) -> u32 {
        if matches!(self, Self::MultiplyBytes { .. } | Self::MultiplyHalves) {
            u32::MAX
        } else {
            last_input as u32
        }
    }

    /// The value of output number `output`, in each of the `active` lanes.
    pub fn compute(self, inputs: &[&Lanes], output: usize, active: u32) -> Result<Lanes> {
        let mut out = [0; LANES];
        for lane in lanes(active) {
            let members = self.members(inputs[inputs.len() - 1][lane]);
            check_arrival(members, lane, active)?;
            let firsts = lanes(members).map(|member| (member, inputs[0][member] as u32));
            out[lane] = match self {
                Self::Shuffle(mode) => inputs[0][mode.source(inputs, lane, members)?],
                Self::Vote(count) => {
                    count(firsts.map(|(member, set)| (set & 1) << member).sum(), members).into()
                }
                Self::Reduce(combine) => firsts.map(|(_, value)| value).fold(0, combine).into(),
                Self::MultiplyBytes { depth } => multiply_bytes(inputs, depth, lane, output).into(),
                Self::MultiplyHalves => multiply_halves(inputs, lane, output),
            };
        }
        Ok(out)
    }
}

/// Fails unless a lane names itself, and all that it names are there.
pub fn check_arrival(members: u32, lane: usize, active: u32) -> Result<()> {
    if members & !active != 0 || members >> lane & 1 == 0 {
        return fault(
            code::LAUNCH_FAILED,
            format!("lanes {members:#x} are named, but {active:#x} arrive"),
        );
    }
    Ok(())
}

impl Shuffle {
    fn source(self, inputs: &[&Lanes], lane: usize, members: u32) -> Result<usize> {
        let (b, c) = (inputs[1][lane] as usize & 31, inputs[2][lane] as usize);
        let (clamp, segment) = (c & 31, c >> 8 & 31);
        let source = match self {
            Self::Down => lane + b,
            Self::Butterfly => lane ^ b,
            Self::Index => lane & segment | b & !segment,
        };
        let source = if source <= lane & segment | clamp & !segment { source } else { lane };
        if members >> source & 1 == 0 {
            return fault(code::LAUNCH_FAILED, format!("lane {source} is read, but not named"));
        }
        Ok(source)
    }
}

/// One element of `A * B + C`. Lane `4g + t` holds, with a register's four bytes along `k`:
///
/// ```text
/// register   0              1                2                  3
/// A          row g, k 4t    row g+8, k 4t    row g, k 16+4t     row g+8, k 16+4t
/// B          col g, k 4t    col g, k 16+4t
/// C and D    row g, col 2t  row g, col 2t+1  row g+8, col 2t    row g+8, col 2t+1
/// ```
fn multiply_bytes(inputs: &[&Lanes], depth: usize, lane: usize, output: usize) -> u32 {
    let (a, rest) = inputs.split_at(depth / 8);
    let (b, c) = rest.split_at(depth / 16);
    let col = lane % 4 * 2 + output % 2;
    let byte = |register: &Lanes, group: usize, k: usize| {
        i32::from((register[4 * group + k % 16 / 4] >> (k % 4 * 8)) as i8)
    };
    let terms =
        (0..depth).map(|k| byte(a[k / 16 * 2 + output / 2], lane / 4, k) * byte(b[k / 16], col, k));
    (c[output][lane] as u32).wrapping_add_signed(terms.sum())
}

/// One element of `A * B + C`. Registers are as for bytes, with two elements along `k`: from 2t, or 8+2t.
///
/// The ISA leaves the rounding open. This does the worst that still keeps single precision: it cuts each term
/// to the 24 bits of the largest, and the sum toward zero.
fn multiply_halves(inputs: &[&Lanes], lane: usize, output: usize) -> u64 {
    let ([a, b, c], col) = ([&inputs[..4], &inputs[4..6], &inputs[6..]], lane % 4 * 2 + output % 2);
    let half = |register: &Lanes, group: usize, k: usize| {
        F16.value(register[4 * group + k % 8 / 2] >> (k % 2 * 16) & 0xffff)
    };
    let terms: [f64; 17] = std::array::from_fn(|k| match k {
        16 => F32.value(c[output][lane] & 0xffff_ffff),
        _ => half(a[k / 8 * 2 + output / 2], lane / 4, k) * half(b[k / 8], col, k),
    });
    let largest =
        terms.iter().fold(f64::from(f32::MIN_POSITIVE), |largest, term| term.abs().max(largest));
    let step = f64::from_bits(largest.to_bits() >> 52 << 52) * f64::from(f32::EPSILON);
    F32.toward_zero(terms.iter().fold(0.0, |sum, term| sum + (term / step).trunc() * step))
}
