//! Bad requests get an error that names the cause.

use mxcast::cpu::{self, Cpu, SimdLevel};
use mxcast::{
    Hadamard, Layout, Matrix, Orientation, Quantized, Recipe, ScaleLayout, ScaleRule, Scheme,
};

use crate::common::message;

#[test]
fn wrong_lengths() {
    let layout = Layout::new(Scheme::Mxfp4, 2, 33).unwrap();
    assert_eq!(
        message(Matrix::new(&[0.0_f32; 5], 2, 3)),
        "wrong length for the input: expected 6, got 5"
    );
    assert_eq!(
        message(Quantized::from_parts(layout, vec![0; 33], vec![0; 4])),
        "wrong length for the codes: expected 64, got 33"
    );
    assert_eq!(
        message(Quantized::from_parts(layout, vec![0; 64], vec![0; 5])),
        "wrong length for the scales: expected 4, got 5"
    );
    assert_eq!(
        message(cpu::dequantize_into(&Quantized::zeroed(layout).unwrap(), &mut [0.0_f32; 128])),
        "wrong length for the output: expected 66, got 128"
    );
}

#[test]
fn an_output_of_another_layout_even_if_its_size_fits() {
    let input = Matrix::new(&[1.0_f32; 64], 2, 32).unwrap();
    let into = |scheme, rows, cols| {
        let mut out = Quantized::zeroed(Layout::new(scheme, rows, cols).unwrap()).unwrap();
        message(cpu::quantize_into(&Recipe::new(Scheme::Mxint8), input, &mut out))
    };
    assert_eq!(
        into(Scheme::Mxfp8E5m2, 2, 32),
        "the output is 2x32 mxfp8_e5m2, but the request makes 2x32 mxint8"
    );
    assert_eq!(
        into(Scheme::Mxint8, 1, 64),
        "the output is 1x64 mxint8, but the request makes 2x32 mxint8"
    );
}

#[test]
fn strides() {
    let values = [0.0_f32; 10];
    assert!(Matrix::strided(&values, 2, 4, 6).is_ok());
    assert_eq!(
        message(Matrix::strided(&values, 2, 4, 3)),
        "a stride of 3 is less than a row's 4 values"
    );
    assert_eq!(
        message(Matrix::strided(&values, 2, 4, 7)),
        "wrong length for the input: expected 11, got 10"
    );
    assert!(message(Matrix::strided(&values, 3, 4, usize::MAX)).contains("overflows"));
}

/// This is the table in docs/layouts.md.
#[test]
fn each_option_works_or_is_refused_by_name() {
    type Choice = (&'static str, fn(Recipe) -> Recipe, fn(&str) -> bool);
    let choices: [Choice; _] = [
        (
            "the scale rule even",
            |recipe| recipe.scale_rule(ScaleRule::Even),
            |name| name.starts_with("mx"),
        ),
        (
            "the scale rule amax",
            |recipe| recipe.scale_rule(ScaleRule::Amax),
            |name| !name.starts_with("mx"),
        ),
        (
            "the scale rule search",
            |recipe| recipe.scale_rule(ScaleRule::Search),
            |name| !name.starts_with("fp8") && !name.ends_with("_engine"),
        ),
        (
            "the scale rule rceil",
            |recipe| recipe.scale_rule(ScaleRule::Rceil),
            |name| !name.starts_with("nvfp4"),
        ),
        ("square blocks", Recipe::square_blocks, |name| !name.starts_with("fp8")),
        (
            "a rotation",
            |recipe| recipe.rotation(Hadamard::TRANSFORMER_ENGINE),
            |name| !name.starts_with("fp8"),
        ),
        (
            "DeepGEMM's scales",
            |recipe| recipe.scale_layout(ScaleLayout::DeepGemm),
            |name| name.ends_with("x128"),
        ),
        (
            "scaled_mm's scales",
            |recipe| recipe.scale_layout(ScaleLayout::ScaledMm),
            |name| name.ends_with("x128"),
        ),
        (
            "a given global scale",
            |recipe| recipe.global_scale(2.0),
            |name| name.starts_with("nvfp4") || name.ends_with("_tensor"),
        ),
        (
            "swizzled scales",
            |recipe| recipe.scale_layout(ScaleLayout::Swizzled),
            |name| !name.starts_with("fp8"),
        ),
        (
            "column-wise output",
            |recipe| recipe.orientation(Orientation::Columns),
            |name| !name.ends_with("_row"),
        ),
    ];
    let matrix = Matrix::new(&[1.0_f32; 16], 1, 16).unwrap();
    for (&scheme, (option, apply, works)) in
        Scheme::ALL.iter().flat_map(|scheme| choices.map(|choice| (scheme, choice)))
    {
        let refusal =
            cpu::quantize(&apply(Recipe::new(scheme)), matrix).err().map(|error| error.to_string());
        assert_eq!(
            refusal,
            (!works(scheme.name())).then(|| format!("{scheme} does not support {option}"))
        );
    }
    assert_eq!(
        message(cpu::quantize_both(&Recipe::new(Scheme::Fp8Row), matrix)),
        "fp8_row does not support column-wise output"
    );
    for bad in [0.0, -1.0, f32::INFINITY, f32::NAN] {
        let refusal = message(cpu::quantize(&Recipe::new(Scheme::Nvfp4).global_scale(bad), matrix));
        assert_eq!(refusal, format!("a global scale must be finite and positive, not {bad}"));
    }
    let layout = Layout::new(Scheme::Nvfp4, 1, 1).unwrap();
    assert_eq!(
        message(Quantized::from_parts(layout, vec![0; 8], vec![0])),
        "wrong length for the global scale: expected 4, got 0"
    );
}

#[test]
fn overflowing_shapes() {
    let half = 1 << (usize::BITS - 1);
    assert!(message(Matrix::<f32>::new(&[], half, 2)).contains("x2 overflows"));
    for (rows, cols) in [(half, 2), (1, usize::MAX), (0, usize::MAX), (half / 32, 1)] {
        assert_eq!(
            message(Layout::new(Scheme::Mxfp4, rows, cols)),
            format!("the shape {rows}x{cols} overflows the address space")
        );
    }
}

#[test]
fn no_host_memory() {
    let layout = Layout::new(Scheme::Mxint8, 1 << 31, 1 << 31).unwrap();
    assert_eq!(
        message(Quantized::zeroed(layout)),
        format!("out of host memory: cannot allocate {} bytes", 1_u64 << 62)
    );
}

#[test]
fn a_simd_level_of_another_architecture() {
    let level = if cfg!(target_arch = "aarch64") { SimdLevel::Avx2 } else { SimdLevel::Neon };
    assert_eq!(message(Cpu::new().simd(level)), format!("this CPU does not support {level}"));
}

#[test]
fn names_and_aliases() {
    for &scheme in Scheme::ALL {
        assert_eq!(scheme.to_string().to_uppercase().replace('_', "-").parse(), Ok(scheme));
    }
    assert_eq!(["mxfp8", "mxfp6"].map(str::parse), [Ok(Scheme::Mxfp8E4m3), Ok(Scheme::Mxfp6E2m3)]);
    let error = "round".parse::<ScaleRule>().unwrap_err();
    assert_eq!(
        error.to_string(),
        "unknown scale rule; expected one of floor, ceil, even, rceil, amax, search"
    );
}
