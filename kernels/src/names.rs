//! Names for the enums that people type.

use core::fmt;

/// The text names none of the choices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnknownName {
    pub(crate) kind: &'static str,
    pub(crate) choices: &'static [&'static str],
}

impl fmt::Display for UnknownName {
    #[inline]
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unknown {}; expected one of", self.kind)?;
        for (index, choice) in self.choices.iter().enumerate() {
            write!(f, "{} {choice}", if index == 0 { "" } else { "," })?;
        }
        Ok(())
    }
}

impl core::error::Error for UnknownName {}

/// Compares with no regard to case, or to `-` for `_`.
pub(crate) fn matches(text: &str, name: &str) -> bool {
    let fold = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() };
    text.bytes().map(fold).eq(name.bytes().map(fold))
}

/// Gives an enum `ALL`, `name`, `Display` and `FromStr` from a table of names and aliases.
macro_rules! named {
    ($type:ident, $kind:literal, $($variant:ident => $name:literal $(| $alias:literal)*,)+) => {
        impl $type {
            #[doc = concat!("Every ", $kind, ".")]
            pub const ALL: &'static [Self] = &[$(Self::$variant),+];

            /// The name that `Display` prints. `FromStr` also takes the usual aliases, any case,
            /// and `-` for `_`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }

        impl core::fmt::Display for $type {
            #[inline]
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.pad(self.name())
            }
        }

        impl core::str::FromStr for $type {
            type Err = $crate::UnknownName;

            #[inline]
            fn from_str(text: &str) -> Result<Self, Self::Err> {
                $(if [$name $(, $alias)*].iter().any(|name| $crate::names::matches(text, name)) {
                    return Ok(Self::$variant);
                })+
                Err($crate::UnknownName { kind: $kind, choices: &[$($name),+] })
            }
        }
    };
}
pub(crate) use named;
