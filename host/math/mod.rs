//! Elementary functions, with the same bits on every device.
//!
//! The functions here take one value, and are those that a kernel can call from `mxcast-kernels`.
//! [`abs`], [`sqrt`] and [`hypot_f16`] are correctly rounded, and the others are within one ULP. Every NaN
//! result has all bits set but the sign. They need the thread to be in the default floating-point mode;
//! the calls on slices do not.
//!
//! For slices see [`cpu::apply`](crate::cpu::apply), [`cpu::apply_codes`](crate::cpu::apply_codes),
//! [`cpu::sincos`](crate::cpu::sincos) and [`cpu::hypot_f16`](crate::cpu::hypot_f16), and the methods of the
//! same names on `cuda::Gpu`. The signed 4-, 6- and 8-bit [numbers](crate::number) have each function
//! as a method.
//!
//! ```
//! use mxcast::math::{self, Function};
//!
//! assert_eq!(math::log2(0.125), -3.0);
//! assert_eq!(mxcast::cpu::apply(Function::Cbrt, &[27.0, -0.125])?, [3.0, -0.5]);
//! # Ok::<(), mxcast::Error>(())
//! ```

mod code_table;

pub(crate) use code_table::CodeTable;
pub use mxcast_kernels::math::*;
