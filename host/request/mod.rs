//! What a call is made of, and the checks that every back end shares.

pub mod cast;
pub mod error;
pub mod feedback;
pub mod hadamard;
pub mod importance;
pub mod index;
pub mod join;
pub mod layout;
pub mod linear;
pub mod matrix;
pub mod memory;
pub mod parts;
pub mod quantized;
pub mod recipe;
pub mod rows;
pub mod simd_level;
pub mod tensor;
pub mod value;
#[cfg_attr(not(feature = "gpu"), allow(dead_code))]
pub mod view;
