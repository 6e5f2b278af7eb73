//! What the integration tests share: the back ends, and ways to compare them with the reference.

#![allow(missing_docs, reason = "it is public only because each test binary uses its own share")]

pub mod backend;
pub mod check;
pub mod golden;
pub mod job;
pub mod kernels;
pub mod machine;
pub mod picked;
pub mod placed;
pub mod product;
pub mod requests;
pub mod turns;

use std::fmt::Debug;

use mxcast::{Format, Quantized, Recipe, ScaleRule, Scheme, Value, bf16, f16};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub type Rng = Xoshiro256PlusPlus;

pub fn rng(seed: u64) -> Rng {
    Rng::seed_from_u64(seed)
}

/// A value type that tests can make.
pub trait Sample: Value + Debug {
    const NAME: &str;
    fn near(value: f32) -> Self;
}

macro_rules! sample {
    ($type:ty, $near:expr) => {
        impl Sample for $type {
            const NAME: &str = stringify!($type);
            fn near(value: f32) -> Self {
                $near(value)
            }
        }
    };
}

sample!(f32, std::convert::identity);
sample!(f16, f16::from_f32);
sample!(bf16, bf16::from_f32);

pub fn mx_schemes() -> impl Iterator<Item = Scheme> {
    Scheme::ALL.iter().copied().filter(|scheme| scheme.scale_format() == Format::E8m0fnu)
}

/// The schemes that have the rule `search`.
pub fn searching_schemes() -> impl Iterator<Item = Scheme> {
    mx_schemes().chain([Scheme::Nvfp4, Scheme::Nvfp4CompressedTensors])
}

/// Each MX scheme with each rule that needs only a block's largest magnitude.
pub fn mx_recipes() -> impl Iterator<Item = Recipe> {
    let rules = [ScaleRule::Floor, ScaleRule::Ceil, ScaleRule::Even, ScaleRule::Rceil];
    mx_schemes().flat_map(move |scheme| rules.map(|rule| Recipe::new(scheme).scale_rule(rule)))
}

/// Compares bits, and reports the first difference alone.
#[track_caller]
pub fn assert_same<T: bytemuck::Pod>(got: &[T], expected: &[T], context: &dyn Debug) {
    assert_eq!(got.len(), expected.len(), "length of {context:?}");
    if bytemuck::cast_slice::<T, u8>(got) != bytemuck::cast_slice::<T, u8>(expected) {
        let bits = |value| {
            bytemuck::bytes_of::<T>(value)
                .iter()
                .rev()
                .map(|byte| format!("{byte:02x}"))
                .collect::<String>()
        };
        let index =
            (0..got.len()).find(|&index| bits(&got[index]) != bits(&expected[index])).unwrap();
        panic!(
            "{context:?}: item {index} is {}, not {}",
            bits(&got[index]),
            bits(&expected[index])
        );
    }
}

#[track_caller]
pub fn assert_same_quantized(got: &Quantized, expected: &Quantized, context: &dyn Debug) {
    assert_eq!(got.layout(), expected.layout(), "{context:?}");
    assert_eq!(
        got.global_scale_buffer(),
        expected.global_scale_buffer(),
        "global scale of {context:?}"
    );
    assert_eq!(got.group_ends_buffer(), expected.group_ends_buffer(), "ends of {context:?}");
    assert_same(got.scales(), expected.scales(), &("scales", context));
    assert_same(got.codes(), expected.codes(), &("codes", context));
}

/// The error of a call that must fail, as a user would read it.
#[track_caller]
pub fn message<T>(result: mxcast::Result<T>) -> String {
    result.err().expect("the call should fail").to_string()
}

/// Values whose size changes from run to run, so that neighbouring blocks have different scales.
pub fn sample<T: Sample>(rng: &mut Rng, len: usize) -> Vec<T> {
    let mut size = 1.0;
    let mut next = |index: usize| {
        if index.is_multiple_of(23) {
            size = rng.random_range(-14.0..14.0_f32).exp2();
        }
        match rng.random_range(0..2000) {
            0 => f32::NAN,
            1 => f32::NEG_INFINITY,
            2..20 => -0.0,
            _ => rng.random_range(-1.0..1.0) * size,
        }
    };
    (0..len).map(|index| T::near(next(index))).collect()
}

/// [`sample`] with ones in place of NaN and Inf.
pub fn finite_sample<T: Sample>(rng: &mut Rng, len: usize) -> Vec<T> {
    let or_one = |value: T| if value.into().is_finite() { value } else { T::near(1.0) };
    sample(rng, len).into_iter().map(or_one).collect()
}

pub fn narrow_formats() -> impl Iterator<Item = Format> {
    Format::ALL.iter().copied().filter(|format| format.is_narrow())
}
