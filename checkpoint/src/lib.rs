#![doc = include_str!("../README.md")]

mod canceller;
mod config;
mod convert;
mod dtype;
mod error;
mod form;
mod json;
mod names;
mod observer;
mod open_files;
mod output;
mod policy;
mod prose;
mod q8;
mod read;
mod rect;
mod values;

pub use mxcast::FloatType;

pub use crate::canceller::Canceller;
pub use crate::convert::{
    BudgetChoice, Difference, Fate, IfQuantized, Noise, Outcome, Plan, QuantizeOptions, Workers,
    compare,
};
pub use crate::dtype::Dtype;
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::form::Convention;
pub use crate::observer::{Observer, Warning, WarningKind};
pub use crate::output::Existing;
pub use crate::policy::{Activations, Choice, Engine, Kept, TensorRecipe, Verdict};
pub use crate::read::calibration::Calibration;
pub use crate::read::{Checkpoint, Tensor, Window};

/// What the `mxcast` command and the Python package share with this crate. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::convert::{
        Candidate, Content, Held, Member, PackOptions, Packing, StoredModel, StoredTensor,
        join_calibration, leftovers, model_card, save, store_model,
    };
    pub use crate::output::{Output, Target, check_may_fill};
    pub use crate::prose::{count, list};
    pub use crate::read::store::Stamp;
    pub use crate::read::{Need, Opener};
}
