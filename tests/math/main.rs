//! The elementary functions: against mpmath's values, and on a GPU against the host's bits.

#[path = "../common/mod.rs"]
pub mod common;
mod devices;
mod narrow;
mod requests;
mod wide;
