//! ggml's Q8_0: a block is an f16 scale, and 32 integers that it multiplies.

use fearless_simd::{Level, dispatch};
use mxcast::f16;

use crate::rect::{Rect, Runs};

pub const ELEMENTS: usize = 32;
const BYTES: usize = 2 + ELEMENTS;

/// Where a rectangle of whole blocks lies, in a tensor of this width.
pub fn runs(rect: Rect, width: usize) -> Runs {
    Rect { left: rect.left / ELEMENTS, cols: rect.cols / ELEMENTS, ..rect }
        .runs(width / ELEMENTS, BYTES)
}

/// The bytes that ggml's `quantize_row_q8_0_ref` gives whole blocks of finite values.
pub fn encode(values: &[f32]) -> Vec<u8> {
    let mut blocks = vec![[0; BYTES]; values.len() / ELEMENTS];
    dispatch!(Level::new(), _simd => {
        for (block, values) in blocks.iter_mut().zip(values.as_chunks::<ELEMENTS>().0) {
            let amax = values.iter().fold(0, |most, value| most.max(value.abs().to_bits()));
            let scale = f32::from_bits(amax) / 127.0;
            let factor = if scale == 0.0 { 0.0 } else { 1.0 / scale };
            block[..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
            for (code, value) in block[2..].iter_mut().zip(values) {
                *code = (value * factor).round() as i8 as u8;
            }
        }
    });
    blocks.into_flattened()
}

pub fn decode(blocks: &[u8]) -> Vec<f32> {
    let block = |&[low, high, ref codes @ ..]: &[u8; BYTES]| {
        let scale = f16::from_le_bytes([low, high]).to_f32();
        codes.map(|code| f32::from(code as i8) * scale)
    };
    Vec::from_iter(blocks.as_chunks().0.iter().map(block)).into_flattened()
}
