//! ggml's types of tensor, by the numbers that a GGUF file gives them.

use safetensors::Dtype as Safetensors;

use crate::Dtype;
use crate::dtype::{BlockType, Kind};

const fn plain(id: u32, dtype: Safetensors) -> (u32, Dtype) {
    (id, Dtype::of(dtype))
}

const fn blocks(id: u32, block: &'static BlockType) -> (u32, Dtype) {
    (id, Dtype(Kind::Blocks(block)))
}

const fn block(name: &'static str, elements: usize, bytes: usize) -> BlockType {
    BlockType { name, elements, bytes }
}

/// The numbers that are missing belong to types that ggml has removed.
const TYPES: &[(u32, Dtype)] = &[
    plain(0, Safetensors::F32),
    plain(1, Safetensors::F16),
    blocks(2, &block("Q4_0", 32, 18)),
    blocks(3, &block("Q4_1", 32, 20)),
    blocks(6, &block("Q5_0", 32, 22)),
    blocks(7, &block("Q5_1", 32, 24)),
    (8, Dtype::Q8_0),
    blocks(9, &block("Q8_1", 32, 36)),
    blocks(10, &block("Q2_K", 256, 84)),
    blocks(11, &block("Q3_K", 256, 110)),
    blocks(12, &block("Q4_K", 256, 144)),
    blocks(13, &block("Q5_K", 256, 176)),
    blocks(14, &block("Q6_K", 256, 210)),
    blocks(15, &block("Q8_K", 256, 292)),
    blocks(16, &block("IQ2_XXS", 256, 66)),
    blocks(17, &block("IQ2_XS", 256, 74)),
    blocks(18, &block("IQ3_XXS", 256, 98)),
    blocks(19, &block("IQ1_S", 256, 50)),
    blocks(20, &block("IQ4_NL", 32, 18)),
    blocks(21, &block("IQ3_S", 256, 110)),
    blocks(22, &block("IQ2_S", 256, 82)),
    blocks(23, &block("IQ4_XS", 256, 136)),
    plain(24, Safetensors::I8),
    plain(25, Safetensors::I16),
    plain(26, Safetensors::I32),
    plain(27, Safetensors::I64),
    plain(28, Safetensors::F64),
    blocks(29, &block("IQ1_M", 256, 56)),
    plain(30, Safetensors::BF16),
    blocks(34, &block("TQ1_0", 256, 54)),
    blocks(35, &block("TQ2_0", 256, 66)),
    (39, Dtype::GGML_MXFP4),
    (40, Dtype::GGML_NVFP4),
    blocks(41, &block("Q1_0", 128, 18)),
    blocks(42, &block("Q2_0", 64, 18)),
    blocks(43, &block("F8_E4M3", 1, 1)),
];

pub fn dtype_of(id: u32) -> Option<Dtype> {
    TYPES.iter().find(|&&(other, _)| other == id).map(|&(_, dtype)| dtype)
}

pub fn id_of(dtype: Dtype) -> Option<u32> {
    TYPES.iter().find(|&&(_, other)| other == dtype).map(|&(id, _)| id)
}
