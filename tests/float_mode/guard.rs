//! `with_default_float_mode` itself.

use std::hint::black_box;
use std::panic::{catch_unwind, resume_unwind};

use mxcast::with_default_float_mode;

use crate::mode::Mode;

#[test]
fn work_runs_in_the_default_mode_and_can_nest() {
    for mode in Mode::all().chain([Mode::DEFAULT]) {
        let seen = mode.run(|| {
            with_default_float_mode(|| {
                [Mode::current(), with_default_float_mode(Mode::current), Mode::current()]
            })
        });
        assert_eq!(seen, [Mode::DEFAULT; 3]);
    }
}

#[test]
fn a_panic_puts_the_mode_back() {
    for mode in Mode::all() {
        let panics = || with_default_float_mode::<()>(|| resume_unwind(Box::new(7_u8)));
        let payload = mode.run(|| catch_unwind(panics)).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&7_u8));
    }
}

/// The same expression outside the guard and inside, which an optimizer would like to compute once. It
/// also shows that these tests' modes take effect.
#[test]
fn arithmetic_is_not_shared_with_the_callers() {
    for (mode, operands, callers, default) in [
        (Mode::FLUSH, [f32::MIN_POSITIVE, 2.0], 0, 0x0040_0000),
        (Mode::DOWN, [1.0, 3.0], 0x3eaa_aaaa, 0x3eaa_aaab),
        (Mode::TOWARD_ZERO, [-1.0, 3.0], 0xbeaa_aaaa, 0xbeaa_aaab),
        (Mode::UP, [5.0, 3.0], 0x3fd5_5556, 0x3fd5_5555),
    ] {
        let got = mode.run(|| {
            let [x, y] = black_box(operands);
            [x / y, with_default_float_mode(move || x / y)].map(f32::to_bits)
        });
        assert_eq!(got, [callers, default], "{mode:x?}");
    }
}
