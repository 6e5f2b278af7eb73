//! Plans to cast a slice: one launch for the whole units that a dense kernel can take, and one for the
//! rest. Either may have nothing to do.

use mxcast_kernels::internal::{
    BlockShape, CODES_ALIGN, Constants, DequantizeArgs, EncodeArgs, Encoder, Kernel, Key, OCTET,
    Plane, UNIT, VECTOR_BYTES, Values, kernels, options,
};
use mxcast_kernels::{Codec, Format, MX_BLOCK};

use super::Planner;
use super::launch::{Launch, NoKernel, has_packing};
use super::matrix::fits_dense;

/// The elements of a slice that one launch converts.
#[derive(Clone, Copy)]
struct Part {
    first: u64,
    len: u64,
    values: u64,
    codes: u64,
}

impl Planner {
    /// `values` and `codes` are addresses, here and in [`Self::decode`].
    pub fn encode(
        &self,
        codec: &Codec,
        len: u64,
        values: u64,
        codes: u64,
    ) -> Result<[Launch<EncodeArgs>; 2], NoKernel> {
        let (format, seed) = (codec.format().spec(), Encoder::new(*codec).stream());
        let constants = Constants { format, is_stochastic: seed.is_some(), ..self.constants() };
        check_format(kernels::ENCODE_GENERAL, constants)?;
        let dense = if format.is_element() {
            kernels::ENCODE_DENSE
        } else {
            kernels::ENCODE_DENSE_NON_ELEMENTS
        };
        let has_dense =
            format.is_element() || Key { kernel: dense.id(), constants }.template().is_some();
        let has_aligned_words = seed.is_none_or(|seed| seed.offset().is_multiple_of(OCTET));
        let whole = Part { first: 0, len, values, codes };
        let parts = self.split(codec.format(), whole, has_dense && has_aligned_words);
        Ok(self.launches([dense, kernels::ENCODE_GENERAL], constants, parts, |part| {
            let Part { first, len, values, codes } = part;
            let encoder = Encoder::new(codec.skip(first));
            EncodeArgs { values, codes, len, encoder, factor: encoder.scale().recip().to_f32() }
        }))
    }

    /// A slice decodes as one row of MX in which every block has the same scale.
    pub fn decode(
        &self,
        codec: &Codec,
        len: u64,
        values: u64,
        codes: u64,
    ) -> Result<[Launch<DequantizeArgs>; 2], NoKernel> {
        let (format, scale) = (codec.format(), options(*codec).0.to_bits().into());
        let block = BlockShape { row_shift: 0, col_shift: MX_BLOCK.ilog2() };
        let constants = Constants { format: format.spec(), block, ..self.constants() };
        let is_tf32 = format == Format::Tf32;
        let general = if is_tf32 { kernels::DECODE_TF32 } else { kernels::DEQUANTIZE_GENERAL };
        check_format(general, constants)?;
        let parts = self.split(format, Part { first: 0, len, values, codes }, !is_tf32);
        Ok(self.launches([kernels::DEQUANTIZE_DENSE, general], constants, parts, |part| {
            let plane = Plane { codes: part.codes, ..Plane::default() };
            DequantizeArgs::plain(Values::row(part.values, part.len), plane, scale)
        }))
    }

    fn split(&self, format: Format, whole: Part, has_dense: bool) -> [Part; 2] {
        let Part { len, values, codes, .. } = whole;
        let codes_align = if format == Format::Tf32 { VECTOR_BYTES } else { CODES_ALIGN };
        let is_aligned = values.is_multiple_of(VECTOR_BYTES) && codes.is_multiple_of(codes_align);
        let first = if has_dense && is_aligned && fits_dense(len) { len - len % UNIT } else { 0 };
        let rest = Part {
            first,
            len: len - first,
            values: values + first * self.values.size() as u64,
            codes: codes + first / OCTET * u64::from(format.storage_bits()),
        };
        [Part { len: first, ..whole }, rest]
    }

    fn launches<A>(
        &self,
        [dense, general]: [Kernel<A>; 2],
        constants: Constants,
        [units, rest]: [Part; 2],
        args: impl Fn(Part) -> A,
    ) -> [Launch<A>; 2] {
        [
            Launch::covering(dense, constants, units.len / UNIT, self.block_threads, args(units)),
            Launch::covering(
                general,
                constants,
                rest.len.div_ceil(OCTET),
                self.block_threads,
                args(rest),
            ),
        ]
    }
}

fn check_format<A>(kernel: Kernel<A>, constants: Constants) -> Result<(), NoKernel> {
    match has_packing(constants.format.bits) || constants.format == Format::Tf32.spec() {
        true => Ok(()),
        false => Err(NoKernel(Key { kernel: kernel.id(), constants })),
    }
}
