//! Which lines of inline assembly a generation keeps.
//!
//! `from!(89, line)` is a line for Ada and later, and `below!(89, line)` one for the others. In mxcast's
//! own templates they become the marks `#from:89` and `#below:89`, by which the loader drops lines. In a
//! user's kernel the target is known, and a line that it lacks becomes a comment.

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

// An instruction also needs a version of PTX, and rustc writes the oldest that the target has: 7.8 for
// `sm_89` and `sm_90`, and 8.0 for `sm_90a`. Only Blackwell's `a` targets have its conversions.
cfg_select! {
    mxcast_ptx => {
        macro_rules! from {
            ($number:literal, $line:expr) => { concat!("#from:", $number, " ", $line) };
        }
        macro_rules! below {
            ($number:literal, $line:expr) => { concat!("#below:", $number, " ", $line) };
        }
    }
    any(target_feature = "sm_100a", target_feature = "sm_101a", target_feature = "sm_120a") => {
        target_is!(Blackwell, from: "" "" "" "", below: "//" "//");
    }
    any(
        target_feature = "sm_90a",
        target_feature = "sm_100",
        all(target_feature = "sm_90", target_feature = "ptx80"),
    ) => {
        target_is!(Hopper, from: "" "" "" "//", below: "//" "//");
    }
    any(target_feature = "sm_90", all(target_feature = "sm_89", target_feature = "ptx81")) => {
        target_is!(Ada, from: "" "" "//" "//", below: "//" "");
    }
    target_feature = "sm_80" => {
        target_is!(Ampere, from: "" "//" "//" "//", below: "" "");
    }
    _ => {
        target_is!(Turing, from: "//" "//" "//" "//", below: "" "");
    }
}
