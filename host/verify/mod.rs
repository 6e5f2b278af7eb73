//! A conformance harness, for mxcast's kernels and for yours.
//!
//! [`Inputs`] names the cases. A [`Check`] gives them, a batch at a time, to a reference and to the
//! code under test, and compares the results within a [`Tolerance`]. An [`Outcome`] counts the cases and
//! the failures, and holds the worst. `mxcast verify` is built on this, and `examples/verify.rs` checks
//! a GPU kernel with it.
//!
//! ```
//! use mxcast::verify::{Check, Inputs, Tolerance, each};
//!
//! let exact = each(|x: f32| (1.0 / f64::from(x).sqrt()) as f32);
//! let mine = each(|x: f32| 1.0 / x.sqrt());
//!
//! let check = Check::new(Inputs::range(1.0..=1.01));
//! let outcome = check.clone().tolerance(Tolerance::Ulps(1)).run(&exact, &mine)?;
//! assert!(outcome.passed(), "{outcome}");
//!
//! // Two roundings do not always give what one does.
//! assert!(!check.run(&exact, &mine)?.passed());
//! # Ok::<(), mxcast::verify::BoxError>(())
//! ```

mod check;
mod compare;
mod inputs;
mod outcome;
mod scalar;

pub use check::{BoxError, Check, each};
pub use compare::{Distance, Tolerance};
pub use inputs::Inputs;
pub use outcome::{Case, Outcome};
pub use scalar::{Input, Scalar};
