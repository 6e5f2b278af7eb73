//! Reading any rectangle of a tensor, from any number of threads.

use mxcast::{Codec, Format, Layout, Quantized, Scheme, Value, bf16, f16};

use super::Checkpoint;
use crate::convention::{Located, ggml};
use crate::convert::Backend;
use crate::error::{Context, bail};
use crate::float::{Float, with_float};
use crate::form::{CODES, Encoding, Form, GLOBAL_SCALE, SCALES, ScaleOrder, Units, rows_and_cols};
use crate::rect::{Rect, Runs, read_transposed, scales_in_row};
use crate::{Dtype, Result};

/// Runs that lie closer than this are read with what is between them, which costs less than a call.
const NEAR_BYTES: usize = 4096;
const NEAR_RUNS_AT_ONCE: usize = 128;

impl Checkpoint {
    pub(crate) fn read_runs<T: bytemuck::Pod>(
        &self,
        tensor: &Located,
        part: usize,
        Runs { start, len, stride, count }: Runs,
    ) -> Result<Vec<T>> {
        let part = &tensor.parts[part];
        let path = &self.shards[part.shard].path;
        let read = |first_run: usize, bytes: &mut [u8]| {
            let at = part.start + start + (first_run * stride) as u64;
            let place = || format!("cannot read tensor {} of {}", tensor.name, path.display());
            self.store.read(path, at, bytes).context(place)
        };
        let mut values = bytemuck::zeroed_vec(len * count / size_of::<T>());
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
        if count == 1 || stride > NEAR_BYTES {
            bytes
                .chunks_mut(len.max(1))
                .enumerate()
                .try_for_each(|(index, run)| read(index, run))?;
        } else {
            let mut slab = Vec::new();
            for (index, runs) in bytes.chunks_mut(NEAR_RUNS_AT_ONCE * len).enumerate() {
                slab.resize((runs.len() / len - 1) * stride + len, 0);
                read(index * NEAR_RUNS_AT_ONCE, &mut slab)?;
                for (run, row) in runs.chunks_mut(len).zip(slab.chunks(stride)) {
                    run.copy_from_slice(&row[..len]);
                }
            }
        }
        Ok(values)
    }

    /// A rectangle of a quantized tensor, or of a plain one whose type is `T`.
    pub(crate) fn read_values<T: Value>(
        &self,
        tensor: &Located,
        rect: Rect,
        backend: &Backend,
    ) -> Result<Vec<T>> {
        let (_, width) = rows_and_cols(&tensor.shape);
        let Form::Quantized(encoding) = &tensor.form else {
            return self.read_runs(tensor, 0, rect.runs(width, size_of::<T>()));
        };
        let units = encoding.units(&tensor.shape);
        let decode = |rect: Rect| {
            let mut values = Vec::new();
            for (unit, band) in rect.bands(units.rows) {
                let band = self.decode(tensor, encoding, unit, band, backend)?;
                if values.is_empty() { values = band } else { values.extend(band) }
            }
            Ok(values)
        };
        match encoding.is_transposed() {
            true => read_transposed(rect, (tensor.shape[1], width), decode),
            false => decode(rect),
        }
    }

    pub(crate) fn read_f32(
        &self,
        tensor: &Located,
        rect: Rect,
        backend: &Backend,
    ) -> Result<Vec<f32>> {
        match (&tensor.form, tensor.form.float()) {
            (form, None) => {
                bail!(InvalidRequest, "tensor {} is {form}, not f32, f16 or bf16", tensor.name)
            }
            _ if rect.elements() == 0 => Ok(Vec::new()),
            (Form::Quantized(_), _) => self.read_values(tensor, rect, backend),
            (_, Some(float)) => with_float!(float, self.read_widened(tensor, rect, backend)),
        }
    }

    fn read_widened<T: Float>(
        &self,
        tensor: &Located,
        rect: Rect,
        backend: &Backend,
    ) -> Result<Vec<f32>> {
        let values = self.read_values::<T>(tensor, rect, backend)?;
        let mut wide = vec![0.0; values.len()];
        T::widen(&values, &mut wide);
        Ok(wide)
    }

    /// A rectangle of a unit that may start inside a block.
    fn decode<T: Value>(
        &self,
        tensor: &Located,
        encoding: &Encoding,
        unit: usize,
        rect: Rect,
        backend: &Backend,
    ) -> Result<Vec<T>> {
        // GGUF's blocks are read whole, and one may have several scales.
        let stored = if encoding.is_gguf() { ggml::dtype_of(encoding.scheme).block().0 } else { 1 };
        let before = rect.left % encoding.scheme.block_shape().1.unwrap_or(1).max(stored);
        let cols = (rect.cols + before).next_multiple_of(stored);
        let wider = Rect { left: rect.left - before, cols, ..rect };
        let values = backend.dequantize::<T>(&self.read_unit(tensor, unit, wider)?)?;
        Ok(match cols == rect.cols {
            true => values,
            false => {
                values.chunks(cols).flat_map(|row| &row[before..][..rect.cols]).copied().collect()
            }
        })
    }

    /// A rectangle of a unit that starts at a block's first column.
    pub(crate) fn read_unit(&self, tensor: &Located, unit: usize, rect: Rect) -> Result<Quantized> {
        let Form::Quantized(encoding) = &tensor.form else {
            bail!(InvalidRequest, "tensor {} is {}, not quantized", tensor.name, tensor.form);
        };
        if rect.elements() == 0 {
            return Ok(Quantized::zeroed(Layout::new(encoding.scheme, rect.rows, rect.cols)?)?);
        }
        let (units, first) = (encoding.units(&tensor.shape), unit * encoding.parts_per_unit());
        if encoding.is_gguf() {
            let in_stack = Rect { top: unit * units.rows + rect.top, ..rect };
            let runs = ggml::runs(encoding.scheme, in_stack, units.cols);
            let blocks = self.read_runs(tensor, ggml::BLOCKS, runs)?;
            let read =
                |_| self.read_runs(tensor, ggml::GLOBAL_SCALES, Runs::one(4 * unit as u64, 4));
            let global_scale = tensor.parts.get(ggml::GLOBAL_SCALES).map(read).transpose()?;
            let matrix = ggml::unpack(encoding.scheme, &blocks, rect, global_scale);
            return matrix.in_tensor(&tensor.name).reading(self.file_of(tensor));
        }
        let runs = rect.code_runs(encoding.scheme, units.cols)?;
        let mut codes = self.read_runs::<u8>(tensor, first + CODES, runs)?;
        if encoding.has_swapped_nibbles() {
            codes.iter_mut().for_each(|pair| *pair = pair.rotate_left(4));
        }
        let (scheme, scales) = self.read_scales(tensor, encoding, &units, first + SCALES, rect)?;
        let layout = Layout::new(scheme, rect.rows, rect.cols)?;
        let matrix = if scheme.has_global_scale() {
            let global = self.read_runs(tensor, first + GLOBAL_SCALE, Runs::one(0, 4))?;
            Quantized::from_nvfp4_parts(layout, codes, scales, global)?
        } else {
            Quantized::from_parts(layout, codes, scales)?
        };
        Ok(matrix.with_computed_scale())
    }

    /// A rectangle's scales in linear order, and the scheme under which they fit it. That is the
    /// tensor's own, unless the rectangle's rows do not line up with its tiles: then each row gets a copy
    /// of its tile's scales, which decodes to the same values.
    fn read_scales(
        &self,
        tensor: &Located,
        &Encoding { scheme, scale_order, .. }: &Encoding,
        units: &Units,
        part: usize,
        rect: Rect,
    ) -> Result<(Scheme, Vec<u8>)> {
        let shared = match scale_order {
            ScaleOrder::SharedBy32Rows => Some(32),
            _ => scheme.block_shape().0,
        };
        let scale_row = |row| units.scale_row(row, shared);
        let (wanted, width) =
            (rect.of_scales(scheme, scale_row), scales_in_row(scheme, units.cols));
        let dtype = tensor.parts[part].dtype;
        let mut scales = match scale_order {
            ScaleOrder::Swizzled => self.read_swizzled(tensor, part, wanted, width)?,
            _ => self.read_runs(tensor, part, wanted.runs(width, dtype.bits() / 8))?,
        };
        if scheme.scale_format() == Format::F32 {
            scales = as_f32_bytes(scales, dtype);
        }

        let top = rect.top % units.tile_period;
        let is_aligned = top.is_multiple_of(128) && top + rect.rows <= units.tile_period;
        let by_row = match scheme {
            Scheme::Fp8Tile128x128 if !is_aligned => Scheme::Fp8Tile1x128,
            Scheme::Fp8E5m2Tile128x128 if !is_aligned => Scheme::Fp8E5m2Tile1x128,
            _ if scale_order == ScaleOrder::SharedBy32Rows => scheme,
            _ => return Ok((scheme, scales)),
        };
        let row_bytes = scales.len() / wanted.rows;
        let of_row = |row| &scales[(scale_row(row) - wanted.top) * row_bytes..][..row_bytes];
        Ok((by_row, (rect.top..rect.top + rect.rows).flat_map(of_row).copied().collect()))
    }

    /// Swizzled scales lie in tiles of 128 rows by 4, of 512 bytes each, and the tiles are row-major. A
    /// tile interleaves its four bands of 32 rows:
    ///
    /// ```text
    /// byte   0..4    4..8    8..12   12..16   16..20   20..24   ...   508..512
    /// row    0       32      64      96       1        33       ...   127
    /// ```
    fn read_swizzled(
        &self,
        tensor: &Located,
        part: usize,
        rect: Rect,
        width: usize,
    ) -> Result<Vec<u8>> {
        let (band_bytes, mut scales) =
            (width.div_ceil(4) * 512, Vec::with_capacity(rect.elements()));
        for (band, Rect { top, rows, left, cols }) in rect.bands(128) {
            let runs = Runs::one((band * band_bytes) as u64, band_bytes);
            let tiles = self.read_runs::<u8>(tensor, part, runs)?;
            for row in top..top + rows {
                let in_tile = row % 32 * 16 + row / 32 * 4;
                scales.extend(
                    (left..left + cols).map(|col| tiles[col / 4 * 512 + in_tile + col % 4]),
                );
            }
        }
        Ok(scales)
    }
}

/// Other tools keep FP8's scales in narrower types, each of which widens exactly.
fn as_f32_bytes(scales: Vec<u8>, dtype: Dtype) -> Vec<u8> {
    let halves = scales.as_chunks().0.iter();
    let wide: Vec<u32> = match dtype {
        Dtype::F16 => halves.map(|&half| f32::from(f16::from_le_bytes(half)).to_bits()).collect(),
        Dtype::BF16 => halves.map(|&half| f32::from(bf16::from_le_bytes(half)).to_bits()).collect(),
        Dtype::E8M0 => {
            let codec = Codec::new(Format::E8m0fnu);
            scales.iter().map(|&code| codec.decode_to(Format::F32, code.into()) as u32).collect()
        }
        _ => return scales,
    };
    bytemuck::cast_slice(&wide).to_vec()
}
