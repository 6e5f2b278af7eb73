//! Turning one checkpoint into another, a piece at a time.

mod backend;
mod budget;
mod calibrated;
mod compare;
mod dequantize;
mod draft;
mod effect;
mod encode;
mod job;
mod noise;
mod options;
mod pieces;
mod plan;
mod quantize;
mod unscaled;
mod workers;

pub use self::backend::Backend;
pub use self::budget::BudgetChoice;
pub use self::compare::{Difference, compare};
pub use self::dequantize::decoding_steps;
pub use self::noise::Noise;
pub use self::options::{Activations, Choice, IfQuantized, QuantizeOptions, TensorRecipe};
pub use self::plan::{Fate, Outcome, Plan};
pub use self::workers::Workers;
