//! Reading any rectangle of a tensor, from any number of threads.

use mxcast::call::{Device, Op, Output};
use mxcast::{Buffers, Codec, FloatType, Format, Layout, Quantized, Scheme, Storage, bf16, f16};

use super::Checkpoint;
use super::convention::{Located, ggml};
use crate::error::{Context, bail};
use crate::form::{CODES, Encoding, Form, GLOBAL_SCALE, SCALES, ScaleOrder, Units, rows_and_cols};
use crate::rect::{Rect, Runs, read_transposed, scales_in_row, take};
use crate::values::{ValueVec, one_core};
use crate::{Dtype, Result, q8};

/// Runs that lie closer than this are read with what is between them, which costs less than a call.
const NEAR_BYTES: usize = 4096;
const NEAR_RUNS_AT_ONCE: usize = 128;

impl Checkpoint {
    pub(crate) fn read_runs(&self, tensor: &Located, part: usize, runs: Runs) -> Result<Vec<u8>> {
        let mut bytes = vec![0; runs.len * runs.count];
        self.read_runs_into(tensor, part, runs, &mut bytes).map(|()| bytes)
    }

    pub(super) fn read_runs_into(
        &self,
        tensor: &Located,
        part: usize,
        Runs { start, len, stride, count }: Runs,
        bytes: &mut [u8],
    ) -> Result<()> {
        let part = &tensor.parts[part];
        let path = &self.shards[part.shard].path;
        let read = |first_run: usize, bytes: &mut [u8]| {
            let at = part.start + start + (first_run * stride) as u64;
            let place = || format!("cannot read tensor {} of {}", tensor.name, path.display());
            self.store.read(path, at, bytes).context(place)
        };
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
        Ok(())
    }

    /// A rectangle of a quantized tensor, of one in Q8_0, or of a plain one whose type is `dtype`.
    pub(crate) fn read_values(
        &self,
        tensor: &Located,
        rect: Rect,
        dtype: FloatType,
        device: &dyn Device,
    ) -> Result<ValueVec> {
        let (_, width) = rows_and_cols(&tensor.shape);
        if tensor.form.is_q8() {
            let before = rect.left % q8::ELEMENTS;
            let cols = (before + rect.cols).next_multiple_of(q8::ELEMENTS);
            let runs = q8::runs(Rect { left: rect.left - before, cols, ..rect }, width);
            let wider = mxcast::with_default_float_mode(|| {
                self.read_runs(tensor, 0, runs).map(|blocks| q8::decode(&blocks))
            })?;
            let at = |index: usize| wider[index / rect.cols * cols + before + index % rect.cols];
            return Ok(ValueVec::rounded((0..rect.elements()).map(at), dtype));
        }
        let Form::Quantized(encoding) = &tensor.form else {
            let mut values = ValueVec::zeroed(dtype, rect.elements());
            self.read_runs_into(tensor, 0, rect.runs(width, dtype.size()), values.bytes_mut())?;
            return Ok(values);
        };
        let decode = |rect| self.decode(tensor, encoding, rect, dtype, device);
        match encoding.is_transposed() {
            true => read_transposed(rect, (tensor.shape[1], width), dtype, decode),
            false => decode(rect),
        }
    }

    pub(crate) fn read_f32(&self, tensor: &Located, rect: Rect) -> Result<Vec<f32>> {
        let dtype = match (&tensor.form, tensor.form.float()) {
            (form, None) if !form.is_q8() => {
                bail!(InvalidRequest, "tensor {} is {form}, not f32, f16 or bf16", tensor.name)
            }
            _ if rect.elements() == 0 => return Ok(Vec::new()),
            (Form::Quantized(_), _) | (_, None) => FloatType::F32,
            (_, Some(float)) => float,
        };
        self.read_values(tensor, rect, dtype, &one_core()).map(ValueVec::into_f32)
    }

    /// A rectangle of the units, laid one under the other. It may start inside a block.
    pub(super) fn decode(
        &self,
        tensor: &Located,
        encoding: &Encoding,
        rect: Rect,
        dtype: FloatType,
        device: &dyn Device,
    ) -> Result<ValueVec> {
        // GGUF's blocks are read whole, and one may have several scales.
        let stored = if encoding.is_gguf() { encoding.column_step() } else { 1 };
        let (before, size) = (rect.left % encoding.column_step(), dtype.size());
        let cols = (rect.cols + before).next_multiple_of(stored);
        let wider = Rect { left: rect.left - before, cols, ..rect };
        let mut values = ValueVec::zeroed(dtype, wider.elements());
        let mut rest = values.bytes_mut();
        for (unit, band) in wider.bands(encoding.units(&tensor.shape).rows) {
            let (input, out) =
                (self.read_unit(tensor, unit, band)?, take(&mut rest, band.elements() * size));
            device
                .run_staged(&Op::Dequantize { input: input.lend(), dtype }, Output::plain(out))?;
        }
        if cols == rect.cols {
            return Ok(values);
        }
        let mut cropped = ValueVec::zeroed(dtype, rect.elements());
        for (out, row) in
            cropped.bytes_mut().chunks_mut(rect.cols * size).zip(values.all().chunks(cols))
        {
            out.copy_from_slice(row.slice(before..before + rect.cols).bytes());
        }
        Ok(cropped)
    }

    /// A rectangle of a unit that starts at a block's first column.
    pub(crate) fn read_unit(&self, tensor: &Located, unit: usize, rect: Rect) -> Result<Quantized> {
        self.read_unit_with(tensor, unit, rect, |part, runs| self.read_runs(tensor, part, runs))
    }

    /// `codes` fetches those codes that are stored as mxcast holds them.
    pub(super) fn read_unit_with<B: Storage + From<Vec<u8>>>(
        &self,
        tensor: &Located,
        unit: usize,
        rect: Rect,
        codes: impl FnOnce(usize, Runs) -> Result<B>,
    ) -> Result<Quantized<B>> {
        let Form::Quantized(encoding) = &tensor.form else {
            bail!(InvalidRequest, "tensor {} is {}, not quantized", tensor.name, tensor.form);
        };
        if rect.elements() == 0 {
            return stored_as(Quantized::zeroed(Layout::new(
                encoding.scheme,
                rect.rows,
                rect.cols,
            )?)?);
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
            return stored_as(matrix.in_tensor(&tensor.name).reading(self.file_of(tensor))?);
        }
        let runs = rect.code_runs(encoding.scheme, units.cols)?;
        let codes = match encoding.has_swapped_nibbles() {
            true => {
                let pairs = self.read_runs(tensor, first + CODES, runs)?.into_iter();
                Vec::from_iter(pairs.map(|pair| pair.rotate_left(4))).into()
            }
            false => codes(first + CODES, runs)?,
        };
        let (scheme, scales) = self.read_scales(tensor, encoding, &units, first + SCALES, rect)?;
        let read_global =
            || self.read_runs(tensor, first + GLOBAL_SCALE, Runs::one(0, 4)).map(B::from);
        let global_scale = scheme.has_global_scale().then(read_global).transpose()?;
        let buffers = Buffers { codes, scales: scales.into(), global_scale, group_ends: None };
        Ok(Quantized::from_buffers(Layout::new(scheme, rect.rows, rect.cols)?, buffers)?
            .with_computed_scale())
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
            let tiles = self.read_runs(tensor, part, runs)?;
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

/// Moves a matrix to buffers of another type, with no copy.
pub(super) fn stored_as<B: Storage + From<Vec<u8>>>(matrix: Quantized) -> Result<Quantized<B>> {
    let (layout, Buffers { codes, scales, global_scale, .. }) =
        (matrix.layout(), matrix.into_buffers());
    let (codes, scales, global_scale) = (codes.into(), scales.into(), global_scale.map(B::from));
    let buffers = Buffers { codes, scales, global_scale, group_ends: None };
    Ok(Quantized::from_buffers(layout, buffers)?.with_computed_scale())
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
