//! Slice casts, a value at a time.

use mxcast_kernels::internal::options;

use super::format::Table;
use super::scales::mx_value;
use super::{get_code, load, put_code};
use crate::{Codec, FloatType};

pub fn encode(codec: &Codec, values: &[u8], dtype: FloatType, out: &mut [u8]) {
    let (table, (scale, overflow, rounding)) = (Table::of(codec.format()), options(*codec));
    out.fill(0);
    for index in 0..values.len() / dtype.size() {
        let scaled = f64::from(load(values, dtype, index)) / mx_value(scale.to_bits());
        put_code(out, index, table.width, table.encode(scaled, rounding, overflow, index));
    }
}

pub fn decode(codec: &Codec, codes: &[u8], len: usize) -> Vec<f32> {
    let (table, (scale, ..)) = (Table::of(codec.format()), options(*codec));
    let unscaled = |index| table.decode(get_code(codes, index, table.width));
    (0..len).map(|index| (unscaled(index) * mx_value(scale.to_bits())) as f32).collect()
}
