//! Turning one checkpoint into another. A plan says what becomes of each tensor, and a job carries it out a
//! piece at a time:
//!
//! ```text
//! source: files, or memory ──► rounder ──► sink: safetensors, GGUF, or memory
//! ```

mod budget;
mod calibrated;
mod card;
mod compare;
mod dequantize;
mod draft;
mod effect;
mod encode;
mod job;
mod noise;
mod options;
mod pack;
mod pieces;
mod plan;
mod provenance;
mod quantize;
mod rounding;
mod save;
mod store_model;
mod task;
mod unscaled;
mod workers;

pub use self::budget::BudgetChoice;
pub use self::card::model_card;
pub use self::compare::{Difference, compare};
pub use self::dequantize::leftovers;
pub use self::noise::Noise;
pub use self::options::{IfQuantized, QuantizeOptions};
pub use self::pack::{Candidate, Member, PackOptions, Packing};
pub use self::plan::{Fate, Outcome, Plan};
pub use self::save::{Content, Held, join_calibration, save};
pub use self::store_model::{StoredModel, StoredTensor, store_model};
pub use self::workers::Workers;
