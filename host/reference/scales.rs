//! Each scheme's scales. MX is exact; NVFP4 and scaled FP8 are defined by their `f32` operations.

use half::{bf16, f16};

use super::format::{Table, floor_log2, two_to};
use crate::FloatType;
use crate::{Format, Overflow, Rounding, ScaleRule, Scheme};

const SCALE_BIAS: i32 = 127;
const NAN_F32: u32 = 0x7fff_ffff;

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Mx,
    Torchao,
    CompressedTensors,
    TransformerEngine,
    Fp8,
}

/// A scheme's arithmetic, with the global scale if it has one. Scales are passed as stored.
pub struct Scales {
    family: Family,
    pub element: Table,
    e4m3: Table,
    pub global: f32,
}

pub fn mx_value(byte: u8) -> f64 {
    if byte == 255 { f64::NAN } else { two_to(i32::from(byte) - SCALE_BIAS) }
}

/// The weights of a block's errors, from its columns' importance.
fn weights(importance: &[f32]) -> Vec<f32> {
    let largest = importance.iter().copied().fold(two_to(-126) as f32, f32::max);
    let weight = |&each: &f32| match each {
        0.0 => two_to(-8) as f32,
        _ => each * (1.0 / largest) + two_to(-16) as f32,
    };
    importance.iter().map(weight).collect()
}

impl Scales {
    pub fn of(scheme: Scheme) -> Self {
        let family = match (scheme, scheme.scale_format()) {
            (Scheme::Nvfp4, _) => Family::Torchao,
            (Scheme::Nvfp4CompressedTensors, _) => Family::CompressedTensors,
            (Scheme::Nvfp4TransformerEngine, _) => Family::TransformerEngine,
            (_, Format::F32) => Family::Fp8,
            _ => Family::Mx,
        };
        let element = scheme.element_format().map_or_else(Table::mxint8, Table::of);
        Self { family, element, e4m3: Table::of(Format::E4m3fn), global: 1.0 }
    }

    pub fn nan(&self) -> u32 {
        match self.family {
            Family::Mx => 0xff,
            Family::Fp8 => NAN_F32,
            _ => 0x7f,
        }
    }

    /// The global scale, or an FP8 scale, for a finite largest magnitude.
    pub fn for_amax(&self, rule: ScaleRule, amax: f32) -> f32 {
        self.held(
            rule,
            match self.family {
                _ if amax == 0.0 => 1.0,
                Family::Torchao => amax / 2688.0,
                Family::CompressedTensors => (1.0 / amax) * 2688.0,
                Family::TransformerEngine => 2688.0 / amax,
                _ => amax / self.element.max() as f32,
            },
        )
    }

    pub fn held(&self, rule: ScaleRule, scale: f32) -> f32 {
        let (lowest, highest) = match self.family {
            Family::Torchao => (-120, 128),
            Family::CompressedTensors => (-126, 117),
            Family::TransformerEngine => (-119, 128),
            _ if rule == ScaleRule::Rceil => (-126, 127),
            _ => (-126, 128),
        };
        let held = f64::from(scale.min(f32::MAX)).clamp(two_to(lowest), two_to(highest));
        let below = two_to(floor_log2(held));
        (if rule == ScaleRule::Rceil && held > below { 2.0 * below } else { held }) as f32
    }

    /// The scale of a block of finite values, whose columns may have importance.
    pub fn choose(
        &self,
        rule: ScaleRule,
        block: &[f32],
        importance: Option<&[f32]>,
        input: FloatType,
    ) -> u32 {
        let amax = block.iter().fold(0.0, |amax, value| value.abs().max(amax));
        let e4m3 = |value: f32| {
            self.e4m3.encode(value.into(), Rounding::NearestEven, Overflow::Saturate, 0)
        };
        let default = match self.family {
            Family::Mx => (self.mx_exponent(rule, amax.into()) + SCALE_BIAS) as u32,
            Family::Torchao => e4m3(((amax / 6.0) / self.global).clamp(1.0 / 64.0, 448.0)),
            Family::CompressedTensors => Some(e4m3(self.global * (amax / 6.0)))
                .filter(|&code| code != 0)
                .unwrap_or(e4m3(0.125)),
            Family::TransformerEngine => e4m3(amax * (self.global * (1.0 / 6.0))),
            Family::Fp8 => self.for_amax(rule, amax).to_bits(),
        };
        match rule {
            ScaleRule::Search => self.search(default, block, importance, input),
            _ => default,
        }
    }

    fn mx_exponent(&self, rule: ScaleRule, amax: f64) -> i32 {
        if amax == 0.0 {
            return -SCALE_BIAS;
        }
        let floor = floor_log2(amax) - floor_log2(self.element.max());
        let significand = amax / two_to(floor_log2(amax));
        let doubles = match rule {
            ScaleRule::Ceil => significand > 1.0,
            ScaleRule::Even => significand >= 2.0 - two_to(-self.element.mantissa_bits - 1),
            ScaleRule::Rceil => amax > self.element.max() * two_to(floor),
            _ => false,
        };
        (floor + i32::from(doubles)).clamp(-SCALE_BIAS, SCALE_BIAS)
    }

    fn search(
        &self,
        default: u32,
        block: &[f32],
        importance: Option<&[f32]>,
        input: FloatType,
    ) -> u32 {
        let (offsets, further, valid): (&[i32], &[i32], _) = match self.family {
            Family::Mx => (&[0, -1, 1], &[-2], 0..=254),
            _ => (&[0, -1, 1, -2, 2, 3, 4, 5, 6], &[7, -3, -4, -5, -6, -7, -8], 1..=0x7e),
        };
        let (further, weights) = match importance {
            Some(importance) => (further, weights(importance)),
            None => (&[][..], vec![1.0; block.len()]),
        };
        let candidates = offsets
            .iter()
            .chain(further)
            .map(|&offset| default.wrapping_add_signed(offset))
            .filter(|code| valid.contains(code));
        let (mut best, mut least) = (default, f32::INFINITY);
        for candidate in candidates {
            if let Some(error) = self
                .error(default, candidate, block, &weights, input)
                .filter(|&error| error < least)
            {
                (best, least) = (candidate, error);
            }
        }
        best
    }

    /// The weighted squared error in units of the default scale, unless an element would decode to Inf.
    fn error(
        &self,
        default: u32,
        candidate: u32,
        block: &[f32],
        weights: &[f32],
        input: FloatType,
    ) -> Option<f32> {
        let ratio = (self.value(candidate) / self.value(default)) as f32;
        let mut errors = vec![0.0; block.len().next_power_of_two()];
        for ((error, &value), weight) in errors.iter_mut().zip(block).zip(weights) {
            let code = self.element.encode(
                self.scaled(value, candidate),
                Rounding::NearestEven,
                Overflow::Saturate,
                0,
            );
            let decoded = self.decode(code, candidate);
            let narrowed = match input {
                FloatType::F32 => decoded,
                FloatType::F16 => f16::from_f32(decoded).into(),
                FloatType::Bf16 => bf16::from_f32(decoded).into(),
            };
            if narrowed.is_infinite() {
                return None;
            }
            let difference =
                self.scaled(value, default) as f32 - self.element.decode(code) as f32 * ratio;
            *error = (difference * difference) * weight;
        }
        while errors.len() > 1 {
            errors = errors.chunks(2).map(|pair| pair[0] + pair[1]).collect();
        }
        Some(errors[0])
    }

    pub fn value(&self, scale: u32) -> f64 {
        match self.family {
            Family::Mx => mx_value(scale as u8),
            Family::Fp8 => f32::from_bits(scale).into(),
            _ => self.e4m3.decode(scale),
        }
    }

    /// What is rounded to give an element's code.
    pub fn scaled(&self, value: f32, scale: u32) -> f64 {
        let (s, g) = (self.value(scale) as f32, self.global);
        match self.family {
            Family::Mx => f64::from(value) / self.value(scale),
            Family::Torchao => (value * ((1.0 / g) / s)).into(),
            Family::CompressedTensors => (value / (s / g)).into(),
            Family::TransformerEngine => {
                ((value + 0.0) * (1.0 / (s * (1.0 / g))).min(f32::MAX)).into()
            }
            Family::Fp8 => (value / s).into(),
        }
    }

    pub fn decode(&self, code: u32, scale: u32) -> f32 {
        let (q, s, g) = (self.element.decode(code) as f32, self.value(scale) as f32, self.global);
        match self.family {
            Family::Torchao => q * (s * g),
            Family::CompressedTensors => q * (s / g),
            Family::TransformerEngine => q * (s * (1.0 / g)),
            Family::Mx | Family::Fp8 => q * s,
        }
    }
}
