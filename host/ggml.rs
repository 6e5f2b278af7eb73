//! The block layouts of ggml, which GGUF files hold. Repacking moves bits, and rounds nothing.
//!
//! ggml keeps each block's scale beside its codes, and puts the first half of a block's elements in
//! the low nibbles. It decodes the code of -0 as +0. It has no NaN, so the scale byte `0xff` is refused.
//!
//! ```
//! use mxcast::{Matrix, Recipe, Scheme, cpu, ggml};
//!
//! let q = cpu::quantize(&Recipe::new(Scheme::Mxfp4), Matrix::new(&[1.5_f32; 64], 1, 64)?)?;
//! let blocks = ggml::to_mxfp4(&q)?;
//! assert_eq!(blocks.len(), 2 * 17);
//! assert_eq!(ggml::from_mxfp4(&blocks, 1, 64)?, q);
//! # Ok::<(), mxcast::Error>(())
//! ```

use crate::request::error::{check_length, zeroed_vec};
use crate::{Error, Layout, Quantized, Result, Scheme, Storage};

const MXFP4_BYTES: usize = 1 + 16;
const NVFP4_BYTES: usize = 4 + 4 * 8;

/// Repacks MXFP4 with linear scales and rows of whole blocks as ggml's type 39.
pub fn to_mxfp4(input: &Quantized<impl Storage + AsRef<[u8]>>) -> Result<Vec<u8>> {
    let expected = whole_blocks(Scheme::Mxfp4, input.layout.rows(), input.layout.cols(), 32)?;
    if input.layout != expected {
        return Err(Error::Ggml {
            reason: format!("its MXFP4 holds {expected}, not {}", input.layout),
        });
    }
    check_scales(input.scales.as_ref())?;
    let mut out = zeroed_vec::<u8>(expected.scale_bytes() * MXFP4_BYTES)?;
    let blocks = input.scales.as_ref().iter().zip(input.codes.as_ref().as_chunks::<16>().0);
    for ([out_scale, out_codes @ ..], (scale, codes)) in
        out.as_chunks_mut::<MXFP4_BYTES>().0.iter_mut().zip(blocks)
    {
        let code = |index: usize| codes[index / 2] >> (index % 2 * 4) & 0xf;
        (*out_scale, *out_codes) =
            (*scale, std::array::from_fn(|index| code(index) | code(index + 16) << 4));
    }
    Ok(out)
}

/// Reads ggml's type 39 as [`Scheme::Mxfp4`].
pub fn from_mxfp4(blocks: &[u8], rows: usize, cols: usize) -> Result<Quantized> {
    let layout = whole_blocks(Scheme::Mxfp4, rows, cols, 32)?;
    check_length("ggml's blocks", layout.scale_bytes() * MXFP4_BYTES, blocks.len())?;
    let mut out = Quantized::zeroed(layout)?;
    let parts = out.scales.iter_mut().zip(out.codes.as_chunks_mut::<16>().0);
    for ((out_scale, out_codes), [scale, codes @ ..]) in
        parts.zip(blocks.as_chunks::<MXFP4_BYTES>().0)
    {
        (*out_scale, *out_codes) = (*scale, in_order(codes));
    }
    check_scales(&out.scales)?;
    Ok(out)
}

/// Reads ggml's type 40 as [`Scheme::Nvfp4`] with a global scale of one, ready to dequantize.
pub fn from_nvfp4(blocks: &[u8], rows: usize, cols: usize) -> Result<Quantized> {
    let layout = whole_blocks(Scheme::Nvfp4, rows, cols, 64)?;
    check_length("ggml's blocks", layout.scale_bytes() / 4 * NVFP4_BYTES, blocks.len())?;
    let mut out = Quantized::zeroed(layout)?;
    out.global_scale = Some(1_f32.to_le_bytes().into());
    let groups = blocks
        .as_chunks::<NVFP4_BYTES>()
        .0
        .iter()
        .flat_map(|block| block[..4].iter().zip(block[4..].as_chunks::<8>().0));
    for ((out_scale, out_codes), (&scale, codes)) in
        out.scales.iter_mut().zip(out.codes.as_chunks_mut::<8>().0).zip(groups)
    {
        check_scales(&[scale])?;
        // ggml's scales have no sign, and it reads E4M3's NaN as zero.
        (*out_scale, *out_codes) = (if scale == 0x7f { 0 } else { scale & 0x7f }, in_order(codes));
    }
    Ok(out)
}

fn check_scales(scales: &[u8]) -> Result<()> {
    match scales.contains(&0xff) {
        true => Err(Error::Ggml {
            reason: "the scale byte 0xff is NaN, which ggml would read as a number".to_owned(),
        }),
        false => Ok(()),
    }
}

fn whole_blocks(scheme: Scheme, rows: usize, cols: usize, block: usize) -> Result<Layout> {
    if !cols.is_multiple_of(block) {
        return Err(Error::Ggml {
            reason: format!("its rows are whole blocks of {block}, not {cols} elements"),
        });
    }
    Layout::new(scheme, rows, cols)
}

/// Puts codes whose first half is in the low nibbles in the order of their elements.
fn in_order<const BYTES: usize>(codes: &[u8; BYTES]) -> [u8; BYTES] {
    let code = |index: usize| codes[index % BYTES] >> (index / BYTES * 4) & 0xf;
    std::array::from_fn(|index| code(2 * index) | code(2 * index + 1) << 4)
}
