//! Slice casts on the GPU.

use mxcast_kernels::internal::{
    CODES_ALIGN, DequantizeArgs, EncodeArgs, Encoder, GROUP, Method, Plane, Scaler, UNIT,
    VECTOR_BYTES, Values, options,
};

use super::launch::{Kernel, Launch, fits_dense};
use super::{AsDeviceView, AsDeviceViewMut, AsStream, DeviceVec, Gpu};
use crate::cast::check_codes;
use crate::{Codec, Format, Recipe, Result, Scheme, Value, packed_len};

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

        let (format, seed) = (codec.format(), Encoder::new(*codec).stream());
        let family = match seed {
            _ if !format.spec().is_element() => "encode_exact",
            Some(_) => "encode_stochastic",
            None => "encode",
        };
        let has_kernel = seed.is_none_or(|seed| seed.offset().is_multiple_of(GROUP));
        let dense = has_kernel.then(|| Kernel::of(family, Method::PowerOfTwo, format.spec()));
        for part in parts::<T>(format, input.len(), values.address, codes.address, dense) {
            let launch = part.launch("encode", queue.block_threads());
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
        // A slice decodes as one row of MX in which every block has the same scale.
        let scaler = Scaler { format: format.spec(), ..Recipe::new(Scheme::Mxfp4).scaler(T::KIND) };
        let (dense, general) = match format {
            Format::Tf32 => (None, "decode_tf32"),
            _ => (Some(Kernel::of("dequantize", scaler.method, scaler.format)), "dequantize"),
        };
        for part in parts::<T>(format, out.len(), values.address, codes.address, dense) {
            let (values, plane) = (
                Values::row(part.values, part.len),
                Plane { codes: part.codes, ..Plane::default() },
            );
            let launch = part.launch(general, queue.block_threads());
            // SAFETY: as in `encode_into`.
            unsafe { queue.launch(launch, DequantizeArgs { values, plane, scaler, scale }) }?;
        }
        Ok(())
    }
}

/// The elements of a slice that one launch converts.
struct Part {
    dense: Option<Kernel>,
    first: u64,
    len: u64,
    values: u64,
    codes: u64,
}

/// The whole units that a dense kernel can take, and then the rest. Either may be empty.
fn parts<T>(
    format: Format,
    len: usize,
    values: u64,
    codes: u64,
    dense: Option<Kernel>,
) -> [Part; 2] {
    let codes_align = if format == Format::Tf32 { VECTOR_BYTES } else { CODES_ALIGN };
    let (len, is_aligned) =
        (len as u64, values.is_multiple_of(VECTOR_BYTES) && codes.is_multiple_of(codes_align));
    let fits = dense.is_some() && is_aligned && fits_dense(len);
    let first = if fits { len - len % UNIT } else { 0 };
    let rest = Part {
        dense: None,
        first,
        len: len - first,
        values: values + first * size_of::<T>() as u64,
        codes: codes + first / 8 * u64::from(format.storage_bits()),
    };
    [Part { dense, first: 0, len: first, values, codes }, rest]
}

impl Part {
    fn launch(&self, general: &'static str, block_threads: u32) -> Launch {
        match self.dense {
            Some(kernel) => Launch::covering(kernel, self.len / UNIT, block_threads),
            None => {
                Launch::covering(Kernel::general(general), self.len.div_ceil(GROUP), block_threads)
            }
        }
    }
}
