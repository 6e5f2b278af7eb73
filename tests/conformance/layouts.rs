//! Swizzled scales, column-wise output, and ggml's blocks.

use mxcast::{
    Layout, Matrix, Orientation, Quantized, Recipe, ScaleLayout, Scheme, Seed, bf16, cpu, ggml,
};

use crate::blocks::Golden;
use crate::common::backend::{Backend, Offsets, dequantize_everywhere, quantize_everywhere};
use crate::common::{assert_same, assert_same_quantized, message, rng, sample};

fn transposed<T: Copy>(values: &[T], [rows, cols]: [usize; 2]) -> Vec<T> {
    (0..rows * cols).map(|index| values[index % rows * cols + index / rows]).collect()
}

#[test]
fn swizzled_scales_match_torchao() {
    let golden = Golden::new(include_bytes!("../golden/blocks/swizzle.safetensors"));
    let recipe = Recipe::new(Scheme::Mxint8).scale_layout(ScaleLayout::Swizzled);
    for name in ["1x1", "128x4", "130x5", "300x18"] {
        // MXINT8 gives a block of 2^e the scale 2^e.
        let ([rows, blocks], scales) =
            (golden.shape(&format!("{name}.input")), golden.get::<u8>(&format!("{name}.input")));
        let values: Vec<_> =
            scales.iter().flat_map(|&byte| [bf16::from_bits(u16::from(byte) << 7); 32]).collect();
        let q = quantize_everywhere(&recipe, &values, [rows, 32 * blocks], Offsets::NONE);
        assert_same(q.scales(), &golden.get(&format!("{name}.blocked")), &name);
        assert_same(&dequantize_everywhere(&q, Offsets::NONE), &values, &name);
        let by_columns = recipe.orientation(Orientation::Columns);
        let turned = quantize_everywhere(
            &by_columns,
            &transposed(&values, [rows, 32 * blocks]),
            [32 * blocks, rows],
            Offsets::NONE,
        );
        assert_same_quantized(&turned, &q, &name);
    }
}

/// The test's buffers start full of 0x7f, which is NaN in E4M3.
#[test]
fn one_nvfp4_block_leaves_one_scale_and_511_zeros() {
    let recipe = Recipe::new(Scheme::Nvfp4).scale_layout(ScaleLayout::Swizzled);
    let q = quantize_everywhere(&recipe, &[1.0_f32; 16], [1, 16], Offsets::NONE);
    assert_eq!(q.scales(), &[&[0x7e][..], &[0; 511]].concat());
}

#[test]
fn tiles_have_ragged_edges() {
    let layout = Layout::new(Scheme::Fp8Tile128x128, 576, 2048).unwrap();
    assert_eq!((layout.scale_shape(), layout.scale_bytes()), ((5, 16), 5 * 16 * 4));
}

#[test]
fn columns_are_the_rows_of_the_transpose() {
    let mut rng = rng(1);
    for scheme in [Scheme::Mxfp6E2m3, Scheme::Nvfp4CompressedTensors, Scheme::Fp8Tile1x128] {
        for shape @ [rows, cols] in [[1, 1], [128, 128], [131, 150], [0, 9], [9, 0]] {
            let (recipe, values) = (Recipe::new(scheme), sample::<f32>(&mut rng, rows * cols));
            let by_rows = Backend::Reference.quantize(&recipe, &values, shape, Offsets::NONE);
            let expected = Backend::Reference.quantize(
                &recipe,
                &transposed(&values, shape),
                [cols, rows],
                Offsets::NONE,
            );
            let by_columns = quantize_everywhere(
                &recipe.orientation(Orientation::Columns),
                &values,
                shape,
                Offsets::NONE,
            );
            assert_same_quantized(&by_columns, &expected, &(scheme, shape));
            for backend in Backend::fast() {
                assert!(
                    backend.quantize_both(&recipe, &values, shape, Offsets::NONE)
                        == [by_rows.clone(), expected.clone()],
                    "{backend:?}"
                );
            }
            assert_eq!(
                cpu::quantize_both(&recipe, Matrix::new(&values, rows, cols).unwrap()),
                Ok([by_rows, expected])
            );
        }
    }
}

#[test]
fn an_element_keeps_its_random_word_in_either_orientation() {
    // Every block has the same scale either way, and 4.5 lies a quarter of the way from 4 to 6.
    let (shape @ [rows, cols], seed) = ([45, 70], Seed::new(8).skip(3));
    let recipe = Recipe::new(Scheme::Mxfp4).stochastic(seed).orientation(Orientation::Columns);
    let q = quantize_everywhere(
        &recipe,
        &vec![4.5_f32; rows * cols],
        shape,
        Offsets { gap: 5, ..Offsets::NONE },
    );
    let expected: Vec<f32> = (0..rows * cols)
        .map(|index| if seed.word(index as u64) >= 3 << 30 { 6.0 } else { 4.0 })
        .collect();
    assert_same(&cpu::dequantize(&q).unwrap(), &transposed(&expected, shape), &"by columns");
}

/// ggml has no -0, so values are compared rather than bits.
#[track_caller]
fn assert_decodes_to(q: &Quantized, expected: &[f32]) {
    assert!(dequantize_everywhere::<f32>(q, Offsets::NONE) == expected);
}

#[test]
fn ggmls_mxfp4_repacks_without_loss() {
    let golden = Golden::new(include_bytes!("../golden/blocks/ggml.safetensors"));
    for prefix in ["f32.ggml_mxfp4.floor", "bf16.ggml_mxfp4.floor"] {
        let bytes = golden.get::<u8>(&format!("{prefix}.bytes"));
        let q = ggml::from_mxfp4(&bytes, bytes.len() / 17, 32).unwrap();
        assert_decodes_to(&q, &golden.get(&format!("{prefix}.dequantized")));
        assert_eq!(ggml::to_mxfp4(&q), Ok(bytes));
    }
}

#[test]
fn ggmls_nvfp4_decodes() {
    let golden = Golden::new(include_bytes!("../golden/blocks/ggml_nvfp4.safetensors"));
    assert_decodes_to(
        &ggml::from_nvfp4(&golden.get::<u8>("bytes"), 32, 128).unwrap(),
        &golden.get("dequantized"),
    );
}

#[test]
fn what_ggml_cannot_hold() {
    let zeros = |scheme, cols| Quantized::zeroed(Layout::new(scheme, 1, cols).unwrap()).unwrap();
    assert!(
        message(ggml::to_mxfp4(&zeros(Scheme::Mxfp4, 33))).contains("whole blocks of 32, not 33")
    );
    assert!(message(ggml::to_mxfp4(&zeros(Scheme::Nvfp4, 32))).contains("not 1x32 nvfp4"));
    let nan =
        cpu::quantize(&Recipe::new(Scheme::Mxfp4), Matrix::new(&[f32::NAN; 32], 1, 32).unwrap())
            .unwrap();
    assert!(message(ggml::to_mxfp4(&nan)).contains("scale byte 0xff"));
    assert!(message(ggml::from_mxfp4(&[0xff; 17], 1, 32)).contains("scale byte 0xff"));
    assert!(message(ggml::from_nvfp4(&[0xff; 36], 1, 64)).contains("scale byte 0xff"));
    assert!(message(ggml::from_nvfp4(&[0; 18], 1, 32)).contains("whole blocks of 64"));
    assert_eq!(
        message(ggml::from_mxfp4(&[0; 16], 1, 32)),
        "wrong length for ggml's blocks: expected 17, got 16"
    );
}
