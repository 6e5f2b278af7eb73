//! Which lines of inline assembly a generation keeps.
//!
//! `from!(89, line)` is a line for Ada and later, and `below!(89, line)` one for the others. In mxcast's
//! own templates they become the marks `#from:89` and `#below:89`, by which the loader drops lines. In a
//! user's kernel the target is known, and a line that it lacks becomes a comment.

#![allow(unexpected_cfgs, reason = "each compiler knows only its own names for targets")]

#[cfg(not(mxcast_ptx))]
macro_rules! target_is {
    ($generation:ident, from: $from_80:tt $from_89:tt $from_90:tt $from_100:tt, below: $below_89:tt $below_90:tt) => {
        /// The instructions that the compiler's target has.
        pub const TARGET: crate::abi::Generation = crate::abi::Generation::$generation;

        macro_rules! from {
            (80, $line:expr) => {
                concat!($from_80, $line)
            };
            (89, $line:expr) => {
                concat!($from_89, $line)
            };
            (90, $line:expr) => {
                concat!($from_90, $line)
            };
            (100, $line:expr) => {
                concat!($from_100, $line)
            };
        }
        macro_rules! below {
            (89, $line:expr) => {
                concat!($below_89, $line)
            };
            (90, $line:expr) => {
                concat!($below_90, $line)
            };
        }
    };
}

#[cfg(mxcast_ptx)]
macro_rules! from {
    ($number:literal, $line:expr) => {
        concat!("#from:", $number, " ", $line)
    };
}
#[cfg(mxcast_ptx)]
macro_rules! below {
    ($number:literal, $line:expr) => {
        concat!("#below:", $number, " ", $line)
    };
}

// rustc's own back end names a target's features `sm_*`, and rust-cuda's names them `compute_*`. Each
// also sets those of older targets, and rust-cuda those of a family's older members.
//
// An instruction needs a version of PTX too. rustc writes the oldest that the target has: 7.8 for `sm_89`
// and `sm_90`, and 8.0 for `sm_90a`. libnvvm writes its toolkit's. Of Blackwell's targets, only those for
// one chip (`a`) or one family (`f`) have its conversions.
#[cfg(not(mxcast_ptx))]
cfg_if::cfg_if! {
    if #[cfg(any(
        target_feature = "sm_100a",
        target_feature = "sm_101a",
        target_feature = "sm_120a",
        target_feature = "compute_100a",
        target_feature = "compute_101a",
        target_feature = "compute_120a",
        target_feature = "compute_100f",
        target_feature = "compute_110f",
        target_feature = "compute_120f",
    ))] {
        target_is!(Blackwell, from: "" "" "" "", below: "//" "//");
    } else if #[cfg(any(
        target_feature = "sm_90a",
        target_feature = "sm_100",
        all(target_feature = "sm_90", target_feature = "ptx80"),
        target_feature = "compute_90",
    ))] {
        target_is!(Hopper, from: "" "" "" "//", below: "//" "//");
    } else if #[cfg(any(
        target_feature = "sm_90",
        all(target_feature = "sm_89", target_feature = "ptx81"),
        target_feature = "compute_89",
    ))] {
        target_is!(Ada, from: "" "" "//" "//", below: "//" "");
    } else if #[cfg(any(target_feature = "sm_80", target_feature = "compute_80"))] {
        target_is!(Ampere, from: "" "//" "//" "//", below: "" "");
    } else {
        target_is!(Turing, from: "//" "//" "//" "//", below: "" "");
    }
}
