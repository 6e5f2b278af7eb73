//! Slice casts on the GPU.

use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::{
    DenseArgs, DequantizeArgs, EncodeArgs, Encoder, GROUP, Plane, Scaler, Values, options,
};

use super::kernel::{Family, Launch, is_aligned};
use super::{AsDeviceView, AsDeviceViewMut, AsStream, DeviceVec, Gpu};
use crate::cast::check_codes;
use crate::{Codec, Format, Recipe, Result, Scheme, Seed, Value, packed_len};

impl Gpu {
    /// Allocates the packed codes, and queues the encoding of a slice to a narrow format.
    pub fn encode<T: Value>(
        &self,
        codec: &Codec,
        input: &impl AsDeviceView<T>,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<u8>> {
        let input = input.view();
        let mut out = self.allocate(packed_len(codec.format(), input.len())?)?;
        self.encode_into(codec, &input, &mut out, stream)?;
        Ok(out)
    }

    /// Queues the encoding of a slice into a buffer of exactly [`packed_len`] bytes.
    pub fn encode_into<T: Value>(
        &self,
        codec: &Codec,
        input: &impl AsDeviceView<T>,
        out: &mut impl AsDeviceViewMut<u8>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let (input, out) = (input.view(), out.view_mut());
        check_codes(codec, input.len(), out.len())?;
        let queue = self.queue(stream, T::KIND)?;
        let (values, codes) =
            (queue.region(&input, "the values")?, queue.region(&out.view(), "the codes")?);
        values.check_apart(codes)?;

        let seed = Encoder::new(*codec).stream();
        let family = if seed.is_some() { Family::EncodeStochastic } else { Family::Encode };
        for part in parts::<T>(codec.format(), input.len(), values.address, codes.address, seed) {
            let launch = part.launch(family, codec.format(), "encode");
            let encoder = Encoder::new(codec.skip(part.first));
            let args =
                EncodeArgs { values: part.values, codes: part.codes, len: part.len, encoder };
            // SAFETY: the regions are live, apart and of matching lengths, and the part lies within
            // them and is dense only if it meets a dense kernel's conditions.
            unsafe { queue.launch(launch, args) }?;
        }
        Ok(())
    }

    /// Allocates `len` values, and queues the decoding of their packed codes.
    pub fn decode<T: Value>(
        &self,
        codec: &Codec,
        codes: &impl AsDeviceView<u8>,
        len: usize,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<T>> {
        let codes = codes.view();
        check_codes(codec, len, codes.len())?;
        let mut out = self.allocate(len)?;
        self.decode_into(codec, &codes, &mut out, stream)?;
        Ok(out)
    }

    /// Queues the decoding of exactly as many packed codes as `out` has values.
    pub fn decode_into<T: Value>(
        &self,
        codec: &Codec,
        codes: &impl AsDeviceView<u8>,
        out: &mut impl AsDeviceViewMut<T>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let (codes, out) = (codes.view(), out.view_mut());
        check_codes(codec, out.len(), codes.len())?;
        let queue = self.queue(stream, T::KIND)?;
        let (values, codes) =
            (queue.region(&out.view(), "the values")?, queue.region(&codes, "the codes")?);
        values.check_apart(codes)?;

        let (format, scale) = (codec.format(), options(*codec).0.to_bits().into());
        let [dense, rest] = parts::<T>(format, out.len(), values.address, codes.address, None);
        let (spec, blocks, seed) = (format.spec(), dense.blocks(), Seed::new(0));
        let dense_args = DenseArgs {
            values: dense.values,
            codes: dense.codes,
            scales: 0,
            blocks,
            format: spec,
            seed,
            carry: 0,
            scale,
        };
        // A slice decodes as one row of MX in which every block has the same scale.
        let rest_args = DequantizeArgs {
            values: Values {
                address: rest.values,
                rows: 1,
                cols: rest.len,
                stride: rest.len,
                per_row: rest.len.div_ceil(GROUP),
            },
            plane: Plane { codes: rest.codes, ..Plane::default() },
            scaler: Scaler { format: spec, ..Recipe::new(Scheme::Mxfp4).scaler(T::KIND) },
            scale,
        };
        let general = if format == Format::Tf32 { "decode_tf32" } else { "dequantize" };
        // SAFETY: as in `encode_into`.
        unsafe {
            queue.launch(dense.launch(Family::Dequantize, format, general), dense_args)?;
            queue.launch(rest.launch(Family::Dequantize, format, general), rest_args)?;
        }
        Ok(())
    }
}

/// The elements of a slice that one launch converts.
struct Part {
    is_dense: bool,
    first: u64,
    len: u64,
    values: u64,
    codes: u64,
}

/// The whole blocks that a dense kernel can take, and then the rest. Either may be empty.
fn parts<T>(format: Format, len: usize, values: u64, codes: u64, seed: Option<Seed>) -> [Part; 2] {
    let fits = format.spec().is_element() && is_aligned(values, codes, seed);
    let dense = if fits { (len - len % MX_BLOCK) as u64 } else { 0 };
    let rest = Part {
        is_dense: false,
        first: dense,
        len: len as u64 - dense,
        values: values + dense * size_of::<T>() as u64,
        codes: codes + dense / 8 * u64::from(format.storage_bits()),
    };
    [Part { is_dense: true, first: 0, len: dense, values, codes }, rest]
}

impl Part {
    fn blocks(&self) -> u64 {
        self.len.div_ceil(MX_BLOCK as u64)
    }

    fn launch(&self, dense: Family, format: Format, general: &'static str) -> Launch {
        if self.is_dense {
            Launch::dense(dense, format.spec(), self.blocks())
        } else {
            Launch::general(general, self.len.div_ceil(GROUP))
        }
    }
}
