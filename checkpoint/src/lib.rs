#![doc = include_str!("../README.md")]

mod calibration;
mod canceller;
mod checkpoint;
mod container;
mod convention;
mod convert;
mod dtype;
mod error;
mod float;
mod form;
mod held;
mod json;
mod model;
mod observer;
mod output;
mod prose;
mod rect;
mod store;

pub use crate::calibration::Calibration;
pub use crate::canceller::Canceller;
pub use crate::checkpoint::{Checkpoint, Tensor};
pub use crate::convert::{
    Activations, BudgetChoice, Choice, Difference, Fate, IfQuantized, Noise, Outcome, Plan,
    QuantizeOptions, TensorRecipe, Workers, compare,
};
pub use crate::dtype::Dtype;
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::float::FloatType;
pub use crate::form::Convention;
pub use crate::model::{Engine, Kept, Verdict};
pub use crate::observer::{Observer, Warning, WarningKind};
pub use crate::output::Existing;

/// What the `mxcast` command and the Python package share with this crate. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::held::{Content, Held, leftovers, projections, save};
    pub use crate::model::{fused_groups, is_notice, stays_inside};
    pub use crate::output::{Output, Target, check_may_fill};
    pub use crate::prose::{count, list};
    pub use crate::store::{Disk, Node, Stamp, Store};
}
