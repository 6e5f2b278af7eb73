//! Slice casts: whole blocks as one row, and then the rest through a padded block.

use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::{Encoder, options};

use super::matrix::{Grid, Run};
use super::{Cpu, block, exact};
use crate::value::ValueKind;
use crate::{Codec, Format};

/// The packed bytes of one block of the widest format.
type Block = [u8; 4 * MX_BLOCK];

fn block_bytes(codec: &Codec) -> usize {
    MX_BLOCK * codec.format().storage_bits() as usize / 8
}

pub fn encode(cpu: &Cpu, codec: &Codec, kind: ValueKind, values: &[u8], codes: &mut [u8]) {
    let (encoder, len) = (Encoder::new(*codec), values.len() / kind.size());
    let narrow = if encoder.spec.is_element() { block::encode } else { exact::encode };
    let convert = |run: Run<'_>| narrow(cpu.simd.proof, &encoder, kind, run);
    let (whole, rest) = (len - len % MX_BLOCK, len % MX_BLOCK);
    let (values, last_values) = values.split_at(whole * kind.size());
    let (codes, last_codes) = codes.split_at_mut(len / MX_BLOCK * block_bytes(codec));
    Grid::new(1, whole, kind).narrow(cpu, encoder.stream(), values, (codes, &mut []), &convert);

    if rest > 0 {
        let (mut padded, seed): (Block, _) =
            ([0; _], encoder.stream().map(|seed| seed.skip(whole as u64)));
        Grid::new(1, rest, kind).narrow(
            cpu,
            seed,
            last_values,
            (&mut padded[..block_bytes(codec)], &mut []),
            &convert,
        );
        last_codes.copy_from_slice(&padded[..last_codes.len()]);
        // Under the NaN scale, padding does not encode as zero.
        let spare_bits = 8 * last_codes.len() - rest * codec.format().storage_bits() as usize;
        last_codes[last_codes.len() - 1] &= u8::MAX >> spare_bits;
    }
}

pub fn decode(cpu: &Cpu, codec: &Codec, codes: &[u8], kind: ValueKind, values: &mut [u8]) {
    const RUN_BLOCKS: usize = 256;
    let (level, format, (scale, ..), width) =
        (cpu.simd.proof, codec.format(), options(*codec), block_bytes(codec));
    let scales = [scale.to_bits(); RUN_BLOCKS];
    let convert = |codes: &[u8], values: &mut [u8]| {
        if format == Format::Tf32 {
            return exact::decode_tf32(level, codes, scale, kind, values);
        }
        for (codes, values) in codes
            .chunks(RUN_BLOCKS * width)
            .zip(values.chunks_mut(RUN_BLOCKS * MX_BLOCK * kind.size()))
        {
            block::dequantize(level, format.spec(), codes, &scales, kind, values);
        }
    };
    let len = values.len() / kind.size();
    let (whole, rest) = (len - len % MX_BLOCK, len % MX_BLOCK);
    let (values, last_values) = values.split_at_mut(whole * kind.size());
    let (codes, last_codes) = codes.split_at(len / MX_BLOCK * width);
    Grid::new(1, whole, kind).widen(cpu, values, &|blocks, values| {
        convert(&codes[blocks.start * width..blocks.end * width], values)
    });

    let mut padded: Block = [0; _];
    padded[..last_codes.len()].copy_from_slice(last_codes);
    Grid::new(1, rest, kind)
        .widen(cpu, last_values, &|_, values| convert(&padded[..width], values));
}
