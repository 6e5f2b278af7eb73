//! From the sum of an output's chains to its value.

use crate::abi::{Constants, FloatType, MatmulArgs, Rounded};
use crate::device::isa::arithmetic::fma;
use crate::device::isa::memory;
use crate::device::lane::narrow;
use crate::device::lane::octet::Octet;
use crate::device::partition::product::{Share, WeightRow, scale_offset};
use crate::product::{Finish, GROUP, Operands};
use crate::scaler::Method;

/// The bits of an array's value, or zeros unless `enabled`.
///
/// # Safety
/// If `enabled`, the value must be readable.
pub unsafe fn load_value(kind: FloatType, array: u64, index: u64, enabled: bool) -> u32 {
    let address = array + index * kind.size() as u64;
    // SAFETY: by the caller's promise.
    let [bits] = unsafe {
        match kind {
            FloatType::F32 => memory::load32(address, enabled),
            _ => memory::load16(address, enabled),
        }
    };
    bits
}

pub fn widen(kind: FloatType, bits: u32) -> f32 {
    Octet { kind, words: [bits; 8] }.widen()[0]
}

/// # Safety
/// The array's value must be writable, and no other thread may store it.
pub unsafe fn store_value(kind: FloatType, array: u64, index: u64, value: f32) {
    let [bits, ..] = narrow::each(kind, [narrow::canonical_bits(value); 8]);
    let address = array + index * kind.size() as u64;
    // SAFETY: by the caller's promise.
    unsafe {
        match kind {
            FloatType::F32 => memory::store32(address, [bits], true),
            _ => memory::store16(address, [bits], true),
        }
    }
}

/// One of a share's outputs, in all its routes. Made before the loop, it has its loads done by the end.
pub struct Output<'a> {
    constants: &'a Constants,
    args: &'a MatmulArgs,
    share: Share,
    output: u32,
    global_scale: u32,
    bias: u32,
}

impl<'a> Output<'a> {
    /// # Safety
    /// The launch must keep the contract of [`MatmulArgs`].
    pub unsafe fn new(
        constants: &'a Constants,
        args: &'a MatmulArgs,
        share: Share,
        output: u32,
    ) -> Self {
        let weights = share.weights(constants, args, output);
        let (exists, row) = (weights.is_some(), weights.unwrap_or_default().number);
        let global = args.weights.global_scale + 4 * u64::from(share.expert * args.is_stack);
        // SAFETY: each load is enabled only for a value that exists.
        let ([global_scale], bias) = unsafe {
            let bias = load_value(constants.values, args.bias, row, exists & (args.bias != 0));
            (memory::load32(global, exists & constants.method.is_nvfp4()), bias)
        };
        Self { constants, args, share, output, global_scale, bias }
    }

    /// Stores the output in one of the batch's routes, if both exist.
    ///
    /// # Safety
    /// No other thread may store it.
    pub unsafe fn store(&self, index: u32, sum: f32) {
        let Self { constants, args, share, .. } = *self;
        let col = share.first_output + u64::from(self.output);
        if (index >= share.routes) | (col >= args.outputs) {
            return;
        }
        let finish =
            Finish::new(constants.format, constants.method, f32::from_bits(self.global_scale));
        // SAFETY: the share has this route.
        let (route, bias) =
            (unsafe { share.route(args, index) }, widen(constants.values, self.bias) + 0.0);
        let value = match share.weights(constants, args, self.output) {
            None if share.expert == args.experts => 0.0,
            None => f32::NAN,
            Some(_) if finish.takes(sum) => fma(sum, finish.factor(), bias),
            Some(weights) => {
                let rows = Rows { constants, weights, x: args.x.row(route.row_of_x) };
                finish.in_f64(&rows, args.weights.geometry.cols, bias)
            }
        };
        // SAFETY: it is within the outputs, and this thread's alone.
        unsafe {
            store_value(
                args.out_kind,
                args.out,
                u64::from(route.number) * args.outputs + col,
                value,
            )
        }
    }
}

/// A row of weights and the address of a row of x, both of which exist. [`Finish::in_f64`] asks only for what
/// they have.
struct Rows<'a> {
    constants: &'a Constants,
    weights: WeightRow,
    x: u64,
}

impl Operands for Rows<'_> {
    fn code_byte(&self, index: u64) -> u32 {
        // SAFETY: it is in the row.
        unsafe { memory::load8(self.weights.codes + index, true)[0] }
    }

    fn scale(&self, col: u64) -> u32 {
        let address = self.weights.scales + scale_offset(self.constants, col);
        // SAFETY: it is in the row, and an `f32` scale is aligned.
        unsafe {
            match self.constants.method {
                Method::Float => memory::load32(address, true)[0],
                _ => memory::load8(address, true)[0],
            }
        }
    }

    fn integer(&self, col: u64) -> i8 {
        let (group, word) = (col as u32 / GROUP as u32, col as u32 % GROUP as u32 / 4);
        let address = self.x + Rounded::word(self.constants.batch, group, word) + col % 4;
        // SAFETY: it is in the row.
        unsafe { memory::load8(address, true)[0] as i8 }
    }

    fn amax(&self, col: u64) -> f32 {
        // SAFETY: it is in the row.
        f32::from_bits(unsafe {
            memory::load32(self.x + Rounded::amax(col as u32 / GROUP as u32), true)[0]
        })
    }
}
