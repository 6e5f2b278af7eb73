//! One lane's arithmetic on what is in its registers. Where generations differ, each way is here, and
//! all give the same bits.

pub mod class;
pub mod decode;
#[cfg(mxcast_ptx)]
pub mod e4m3_sums;
pub mod encode;
pub mod error;
pub mod fp4;
pub mod fp4_table;
pub mod fp8;
pub mod integers;
pub mod narrow;
pub mod nvfp4;
pub mod octet;
pub mod operand;
pub mod pack;
pub mod peak;
pub mod random;
pub mod scale_type;
pub mod shift;
pub mod stochastic;
