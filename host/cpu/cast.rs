//! Slice casts: a slice is a matrix of one row.

use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::{Encoder, options};

use super::block::Run;
use super::buffers::{Shared, Stage};
use super::tiles::Tiling;
use super::{Cpu, block, exact, random};
use crate::FloatType;
use crate::request::cast::last_byte_mask;
use crate::request::tensor::Shape;
use crate::{Codec, Format};

fn one_row(len: usize) -> Shape {
    Shape { rows: 1, cols: len, stride: len }
}

pub fn encode(cpu: &Cpu, codec: &Codec, kind: FloatType, values: &[u8], codes: &mut [u8]) {
    let (level, encoder, bits) =
        (cpu.simd.proof, Encoder::new(*codec), codec.format().storage_bits() as usize);
    let narrow = if encoder.spec.is_element() { block::encode } else { exact::encode };
    let (shape, code_bytes, out) =
        (one_row(values.len() / kind.size()), codes.len(), Shared::new(codes));
    Tiling::wide(shape, MX_BLOCK).for_each(
        cpu,
        |[staged_values, staged_codes, halves]: &mut [Stage; 3], tile| {
            let values = tile.values(shape, kind.size()).read(values, staged_values);
            let random = random::for_tile(level, encoder.stream(), &tile, shape.cols, halves);
            let fill =
                |codes: &mut [u8]| narrow(level, &encoder, kind, Run { values, random, codes });
            // SAFETY: each tile has its own codes.
            unsafe { tile.area(bits, code_bytes, code_bytes).write(&out, staged_codes, fill) };
        },
    );
    // Under the NaN scale, padding does not encode as zero.
    if let Some(last) = codes.last_mut() {
        *last &= last_byte_mask(codec.format(), shape.cols);
    }
}

pub fn decode(cpu: &Cpu, codec: &Codec, codes: &[u8], kind: FloatType, values: &mut [u8]) {
    let (level, format, (scale, ..)) = (cpu.simd.proof, codec.format(), options(*codec));
    let (shape, out) = (one_row(values.len() / kind.size()), Shared::new(values));
    Tiling::wide(shape, MX_BLOCK).for_each(
        cpu,
        |[staged_codes, staged_values, steps]: &mut [Stage; 3], tile| {
            let codes = tile
                .area(format.storage_bits() as usize, codes.len(), codes.len())
                .read(codes, staged_codes);
            let fill = |values: &mut [u8]| {
                if format == Format::Tf32 {
                    return exact::decode_tf32(level, codes, scale, kind, values);
                }
                let steps = steps.items(tile.width / block::HALF);
                steps.fill(scale.to_f32());
                block::decode(level, format.spec(), codes, steps, kind, values);
            };
            // SAFETY: each tile has its own values.
            unsafe { tile.values(shape, kind.size()).write(&out, staged_values, fill) };
        },
    );
}
