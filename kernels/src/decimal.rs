//! Decimal text to an `f64` that can be rounded again without a second error.

use core::cmp::Ordering;
use core::fmt::{self, Write};

/// No `f64` has more significant decimal digits.
const EXACT_DIGITS: usize = 767;

/// Moves `nearest`, the `f64` that `text` parses to, onto an odd significand on the text's side if
/// it is inexact. It then lies on no tie of a narrower format, and on the right side of each.
#[inline]
pub fn to_odd(text: &str, nearest: f64) -> f64 {
    let significand = text.split(['e', 'E']).next().unwrap_or(text);
    let mut digits = significand
        .bytes()
        .filter(u8::is_ascii_digit)
        .skip_while(|&digit| digit == b'0')
        .peekable();
    let Some(&first) = digits.peek() else { return nearest };
    let bits = nearest.to_bits();
    let order = if nearest.is_infinite() {
        Ordering::Less
    } else if nearest == 0.0 {
        Ordering::Greater
    } else {
        let mut comparison =
            Comparison { text: digits, first: Some(first), order: Ordering::Equal };
        // The comparison stops the formatter at the exponent, so its error is expected.
        let _ = write!(comparison, "{:.*e}", EXACT_DIGITS, nearest.abs());
        let more = comparison.text.any(|digit| digit != b'0');
        comparison.order.then(if more { Ordering::Greater } else { Ordering::Equal })
    };
    match order {
        Ordering::Less if bits & 1 == 0 => f64::from_bits(bits - 1),
        Ordering::Greater => f64::from_bits(bits | 1),
        _ => nearest,
    }
}

/// Compares a text's significant digits with those that are written to it.
struct Comparison<Digits> {
    text: Digits,
    first: Option<u8>,
    order: Ordering,
}

impl<Digits: Iterator<Item = u8>> Write for Comparison<Digits> {
    fn write_str(&mut self, written: &str) -> fmt::Result {
        for digit in written.bytes().filter(|&byte| byte != b'.') {
            if digit == b'e' {
                return Err(fmt::Error);
            }
            let order = self.text.next().unwrap_or(b'0').cmp(&digit);
            // The two are so close that a 9 against a 1 means that a power of ten lies between them.
            let straddles = self.first.take().is_some_and(|first| first.abs_diff(digit) == 8);
            self.order = self.order.then(if straddles { order.reverse() } else { order });
        }
        Ok(())
    }
}
