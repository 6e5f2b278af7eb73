//! The matrix product.

use std::num::NonZeroUsize;

use mxcast::cpu::{self, Cpu};
use mxcast::cuda::{AsDeviceView, AsDeviceViewMut, DeviceLinear, DeviceMatrix, Gpu};
use mxcast::{
    Buffers, Format, Hadamard, Layout, Linear, Matrix, Quantized, Recipe, ScaleLayout, Scheme,
    bf16, f16, reference,
};
use rand::RngExt;

use crate::common::backend::{Backend, Offsets, assemble};
use crate::common::machine::GPUS;
use crate::common::product::{Product, SCHEMES, any_weights};
use crate::common::{Rng, Sample, assert_same, finite_sample, message, rng};

pub fn cpus() -> impl Iterator<Item = Backend> {
    Backend::fast().filter(|backend| matches!(backend, Backend::Cpu(_)))
}

/// The shape is the rows of x, the rows of W, and their columns.
pub fn any_product<X: Sample, Y: Sample>(
    rng: &mut Rng,
    scheme: Scheme,
    [rows, outputs, cols]: [usize; 3],
) -> Product<X, Y> {
    let (x, bias) = (finite_sample(rng, rows * cols), Some(finite_sample(rng, outputs)));
    Product { bias, ..Product::new(x, rows, any_weights(rng, scheme, outputs, cols)) }
}

fn quantized(scheme: Scheme, values: &[f32], cols: usize) -> Quantized {
    reference::quantize(
        &Recipe::new(scheme),
        Matrix::new(values, values.len() / cols, cols).unwrap(),
    )
    .unwrap()
}

/// The product with the decoded weights, in `f64`.
fn in_f64(x: &[f32], weights: &Quantized) -> Vec<f64> {
    let (decoded, cols) = (reference::dequantize::<f32>(weights).unwrap(), weights.layout().cols());
    let dot =
        |x: &[f32], w: &[f32]| x.iter().zip(w).map(|(&x, &w)| f64::from(x) * f64::from(w)).sum();
    x.chunks(cols).flat_map(|x| decoded.chunks(cols).map(move |w| dot(x, w))).collect()
}

fn gaussian(rng: &mut Rng, len: usize) -> Vec<f32> {
    let one = |_| {
        (-2.0 * (1.0 - rng.random::<f32>()).ln()).sqrt()
            * (std::f32::consts::TAU * rng.random::<f32>()).cos()
    };
    (0..len).map(one).collect()
}

fn relative_error(got: &[f32], exact: &[f64]) -> f64 {
    let errors = got.iter().zip(exact).map(|(&got, exact)| (f64::from(got) - exact).powi(2));
    (errors.sum::<f64>() / exact.iter().map(|exact| exact * exact).sum::<f64>()).sqrt()
}

#[test]
fn on_gaussian_data_it_is_near_the_exact_product() {
    let (rng, cols) = (&mut rng(1), 2048);
    for scheme in SCHEMES {
        let (x, weights) =
            (gaussian(rng, 8 * cols), quantized(scheme, &gaussian(rng, 64 * cols), cols));
        let exact = in_f64(&x, &weights);
        let error =
            relative_error(&Product::<f32, f32>::new(x, 8, weights).on_each(cpus()), &exact);
        assert!((0.004..0.008).contains(&error), "{scheme}: {error}");
    }
}

/// Row `i` of W has only code `i`, in a place that moves along, and x is 1 to 32 times a 127th.
#[test]
fn every_code_counts_as_its_value() {
    for scheme in SCHEMES {
        let (bits, layout) =
            (scheme.element_bits() as usize, Layout::new(scheme, 256, 32).unwrap());
        let mut codes = vec![0; layout.code_bytes()];
        for (row, bit) in (0..256).flat_map(|row| (0..bits).map(move |bit| (row, bit))) {
            let at = (row * 32 + row % 31) * bits + bit;
            codes[at / 8] |= ((row >> bit & 1) as u8) << (at % 8);
        }
        let one = match scheme.scale_format() {
            Format::F32 => &1.0_f32.to_le_bytes()[..],
            Format::E8m0fnu => &[127],
            _ => &[0x38],
        };
        let scales = one.repeat(layout.scale_bytes() / one.len());
        let weights = assemble(layout, [codes, scales, 1.0_f32.to_le_bytes().into()]);
        for rows in [1, 7] {
            let x: Vec<f32> = (0..rows * 32)
                .map(|at| if at % 32 == 31 { 127.0 } else { (at % 32 + 1) as f32 })
                .collect();
            let exact: Vec<f16> = in_f64(&x, &weights).into_iter().map(f16::from_f64).collect();
            let got = Product::<f32, f32>::new(x, rows, weights.clone()).everywhere();
            for (got, exact) in got.into_iter().zip(exact) {
                assert!(
                    (got - exact.to_f32()).abs() <= exact.to_f32().abs() / 1024.0
                        || got.is_nan() && exact.is_nan(),
                    "{scheme}: {got} for {exact}"
                );
            }
        }
    }
}

/// Between them these have each size of batch, ragged blocks, groups, laps and passes, and outputs that
/// do not fill a thread block or a panel.
#[test]
fn every_back_end_agrees_at_any_shape() {
    let rng = &mut rng(2);
    for scheme in SCHEMES {
        any_product::<f32, f32>(rng, scheme, [1, 19, 2100]).everywhere();
        any_product::<bf16, bf16>(rng, scheme, [2, 3, 1]).everywhere();
        any_product::<f16, f32>(rng, scheme, [3, 5, 270]).everywhere();
        any_product::<bf16, f16>(rng, scheme, [7, 35, 1050]).everywhere();
        any_product::<f32, bf16>(rng, scheme, [13, 17, 96]).everywhere();
        any_product::<f16, f16>(rng, scheme, [35, 2, 320]).everywhere();
    }
}

#[test]
fn the_cpu_agrees_at_many_more_shapes() {
    let rng = &mut rng(3);
    for round in 0..88 {
        let [rows, outputs, cols] =
            [[6, 300, 700], [40, 9, 1500], [150, 70, 60], [1, 5, 20_000]][round % 4];
        let shape = [rows, outputs, cols].map(|most| rng.random_range(1..=most));
        let at = Offsets {
            gap: round % 3,
            ..if round % 7 < 3 { Offsets::UNALIGNED } else { Offsets::NONE }
        };
        Product { at, ..any_product::<bf16, f32>(rng, SCHEMES[round % SCHEMES.len()], shape) }
            .on_each(cpus());
    }
}

/// AVX-512 pairs long rows from the two halves of a panel, and the last panel's halves differ in length.
#[test]
fn one_row_of_x_with_long_rows_in_several_panels() {
    let rng = &mut rng(31);
    for (scheme, outputs) in SCHEMES.into_iter().zip((65..).step_by(3)) {
        any_product::<bf16, f32>(rng, scheme, [1, outputs, 3200]).on_each(cpus());
    }
}

#[test]
fn buffers_may_lie_anywhere_and_x_may_have_gaps() {
    let rng = &mut rng(4);
    for scheme in SCHEMES {
        for (rows, at) in [
            (5, Offsets { gap: 3, ..Offsets::UNALIGNED }),
            (1, Offsets { codes: 8, ..Offsets::NONE }),
            (6, Offsets { scales: 1, gap: 8, ..Offsets::NONE }),
        ] {
            Product { at, ..any_product::<f16, bf16>(rng, scheme, [rows, 3, 280]) }.everywhere();
        }
    }
}

#[test]
fn the_largest_sums_are_exact() {
    for (scheme, sign) in SCHEMES.into_iter().flat_map(|scheme| [(scheme, 1.0), (scheme, -1.0)]) {
        let weights = quantized(scheme, &[[1.999; 32], [-1.999; 32]].concat(), 32);
        let x = vec![sign; 7 * 32];
        let exact = in_f64(&x, &weights);
        assert!(
            relative_error(&Product::<f32, f32>::new(x, 7, weights).everywhere(), &exact) < 1e-6
        );
    }
}

#[test]
fn an_empty_side_gives_nothing_or_the_bias() {
    let rng = &mut rng(5);
    for scheme in [Scheme::Mxfp4, Scheme::Nvfp4, Scheme::Fp8Row] {
        assert_eq!(any_product::<f32, f32>(rng, scheme, [0, 3, 40]).everywhere(), [0.0; 0]);
        assert_eq!(any_product::<f32, f32>(rng, scheme, [3, 0, 40]).everywhere(), [0.0; 0]);
        for rows in [2, 9] {
            let product = any_product::<f32, f32>(rng, scheme, [rows, 3, 0]);
            assert_eq!(product.everywhere(), product.bias.unwrap().repeat(rows));
        }
    }
}

#[test]
fn a_row_depends_on_neither_its_batch_nor_the_threads() {
    let (rng, [rows, outputs, cols]) = (&mut rng(6), [150, 200, 2000]);
    let product = any_product::<bf16, f32>(rng, Scheme::Nvfp4, [rows, outputs, cols]);
    let threads = |count| Backend::Cpu(Cpu::new().threads(NonZeroUsize::new(count).unwrap()));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(5).build().unwrap();
    let whole = pool.install(|| product.on_each([1, 2, 5].map(threads)));
    for batch in [1, 7, 17] {
        let part = |x: &[bf16]| {
            Product { x: x.into(), rows: x.len() / cols, ..product.clone() }.on(threads(1)).unwrap()
        };
        assert_same(
            &product.x.chunks(batch * cols).flat_map(part).collect::<Vec<_>>(),
            &whole,
            &batch,
        );
    }
}

#[test]
fn nan_and_inf_reach_the_outputs_that_they_touch_and_no_others() {
    let (rng, outputs, cols) = (&mut rng(7), 4, 300);
    for (scheme, rows) in SCHEMES.into_iter().flat_map(|scheme| [(scheme, 3), (scheme, 7)]) {
        let mut product = any_product::<f32, f32>(rng, scheme, [rows, outputs, cols]);
        let (layout, Buffers { mut codes, mut scales, global_scale: global, .. }) =
            (product.weights.layout(), product.weights.into_buffers());
        // The row before a NaN scale or code must not see it, and it counts even where x is zero.
        match (scheme.element_format(), scheme.block_shape().0, rows) {
            (Some(Format::E4m3fn), None | Some(128), _) | (Some(Format::E4m3fn), _, 3) => {
                codes[2 * layout.code_bytes_per_row()] = 0xff
            }
            _ => scales[2 * layout.scale_bytes() / outputs..]
                [..scheme.scale_format().bits() as usize / 8]
                .fill(0xff),
        }
        product.x[..32].fill(0.0);
        (product.x[cols + 299], product.x[2 * cols]) = (f32::NEG_INFINITY, -f32::NAN);
        product.bias = Some(vec![0.0, 1.0, 2.0, f32::INFINITY]);
        product.weights = assemble(layout, [codes, scales, global.unwrap_or_default()]);
        for (index, y) in product.everywhere().into_iter().enumerate() {
            match (index / outputs, index % outputs) {
                (1 | 2, _) | (_, 2) => assert_eq!(y.to_bits(), 0x7fff_ffff),
                (_, 3) => assert_eq!(y, f32::INFINITY),
                _ => assert!(y.is_finite()),
            }
        }
    }
}

/// Scaling x and W by powers of two scales the exact product alike, so the error must stay as it was.
#[test]
fn extreme_scales_neither_overflow_nor_vanish_on_the_way() {
    let (rng, cols) = (&mut rng(8), 64);
    let exponents = [
        (120, -120),
        (-120, 120),
        (60, 60),
        (-130, 70),
        (0, 120),
        (120, 0),
        (-60, -60),
        (-10, -110),
        (-70, 72),
    ];
    for (index, (scheme, (of_x, of_weights))) in
        SCHEMES.into_iter().flat_map(|scheme| exponents.map(|pair| (scheme, pair))).enumerate()
    {
        let mut scaled = |len, exponent| -> Vec<f32> {
            gaussian(rng, len)
                .into_iter()
                .map(|value| (f64::from(value) * 2.0_f64.powi(exponent)) as f32)
                .collect()
        };
        let rows = [2, 7][index % 2];
        let (x, weights) =
            (scaled(rows * cols, of_x), quantized(scheme, &scaled(8 * cols, of_weights), cols));
        let exact = in_f64(&x, &weights);
        let error =
            relative_error(&Product::<f32, f32>::new(x, rows, weights).everywhere(), &exact);
        assert!(error < 0.015, "{scheme}, 2^{of_x} by 2^{of_weights}: {error}");
    }
}

#[test]
fn every_scale_byte_and_any_global_scale_agree() {
    let rng = &mut rng(9);
    for scheme in [Scheme::Mxfp4, Scheme::Nvfp4, Scheme::Mxfp8E4m3, Scheme::Fp8Row] {
        let (layout, Buffers { codes, .. }) = (
            Layout::new(scheme, 256, 32).unwrap(),
            any_weights(rng, scheme, 256, 32).into_buffers(),
        );
        let scales =
            (0..layout.scale_bytes()).map(|at| (at * 256 / layout.scale_bytes()) as u8).collect();
        let weights = assemble(layout, [codes, scales, 3.0_f32.to_le_bytes().into()]);
        Product::<f32, f32>::new(finite_sample(rng, 32), 1, weights).everywhere();
    }
    let globals = [0.0, -2.0, 1e-45, 1e-30, 3e38, f32::INFINITY, f32::NAN];
    for scheme in SCHEMES.into_iter().filter(|scheme| scheme.has_global_scale()) {
        let product = any_product::<f32, f32>(rng, scheme, [7, 14, 32]);
        let Buffers { codes, scales, .. } = product.weights.clone().into_buffers();
        let layout = Layout::new(scheme, 2, 32).unwrap().stacked(7).unwrap();
        let weights = assemble(layout, [codes, scales, globals.map(f32::to_le_bytes).concat()]);
        Product { experts: Some((7, (0..7).collect())), weights, ..product }.everywhere();
    }
}

/// The sum of a group's large weights has 23 bits, and its small ones add 7 more below those.
#[test]
fn a_sum_of_e4m3_is_rounded_once() {
    let (rng, layout) = (&mut rng(13), Layout::new(Scheme::Fp8Tensor, 64, 32).unwrap());
    let code = |at: usize| {
        if at % 32 < 24 { rng.random_range(0x78..0x7f) } else { rng.random_range(0..0x48) }
    };
    let weights =
        assemble(layout, [(0..64 * 32).map(code).collect(), 127_f32.to_le_bytes().into(), vec![]]);
    for rows in [1, 7] {
        let x: Vec<f32> =
            (0..rows * 32).map(|at| (127 - at % 32 * (at / 32 + 1) % 9) as f32).collect();
        // The term is the sum times 127, the chain that times 127 again, and the factor has a 127th.
        let finish = |sum: f64| (sum / 127.0) as f32 * 127.0 * 127.0 * (1.0 / 127.0);
        let decoded = reference::dequantize::<f32>(&weights).unwrap();
        let dot = |x: &[f32], w: &[f32]| {
            x.iter().zip(w).map(|(&x, &w)| f64::from(x) * f64::from(w)).sum()
        };
        let expected = Vec::from_iter(
            x.chunks(32).flat_map(|x| decoded.chunks(32).map(move |w| finish(dot(x, w)))),
        );
        assert_eq!(Product::<f32, f32>::new(x, rows, weights.clone()).everywhere(), expected);
    }
}

#[test]
fn a_request_that_does_not_fit_is_refused_by_name() {
    let good = any_product::<f32, f32>(&mut rng(12), Scheme::Mxfp4, [2, 6, 32]);
    let zeroed = |scheme, order| {
        Quantized::zeroed(Layout::new(scheme, 6, 32).unwrap().with_scale_layout(order).unwrap())
            .unwrap()
    };
    let with = |change: fn(Layout) -> mxcast::Result<Layout>| {
        Quantized::zeroed(change(Layout::new(Scheme::Nvfp4, 6, 32).unwrap()).unwrap()).unwrap()
    };
    let mut cases = vec![
        (
            Product { weights: zeroed(Scheme::Nvfp4, ScaleLayout::Swizzled), ..good.clone() },
            "nvfp4_torchao does not support matmul with swizzled scales".to_owned(),
        ),
        (
            Product { bias: Some(vec![0.0; 5]), ..good.clone() },
            "wrong length for the bias: expected 6, got 5".into(),
        ),
        (
            Product {
                weights: zeroed(Scheme::Fp8Tile1x128, ScaleLayout::DeepGemm),
                ..good.clone()
            },
            "fp8_1x128 does not support matmul with DeepGEMM's scales".into(),
        ),
        (
            Product { expert_weights: Some((1, vec![1.0; 2])), ..good.clone() },
            "expert_weights needs the experts' indices".into(),
        ),
        (
            Product {
                experts: Some((2, vec![0; 4])),
                expert_weights: Some((3, vec![1.0; 4])),
                ..good.clone()
            },
            "4 indices of experts do not divide into tokens of 3 each".into(),
        ),
        (
            Product {
                experts: Some((2, vec![0; 4])),
                expert_weights: Some((2, vec![1.0; 2])),
                ..good.clone()
            },
            "wrong length for the experts' weights: expected 4, got 2".into(),
        ),
        (
            Product { experts: Some((4, vec![0; 2])), ..good.clone() },
            "6 rows do not divide into a stack of 4 matrices of equal height".into(),
        ),
        (
            Product { experts: Some((0, vec![0; 2])), ..good.clone() },
            "6 rows do not divide into a stack of 0 matrices of equal height".into(),
        ),
        (
            Product { experts: Some((2, vec![0; 3])), ..good.clone() },
            "wrong length for the experts' indices: expected 2, got 3".into(),
        ),
        (
            Product {
                weights: with(|layout| layout.with_rotation(Some(Hadamard::TRANSFORMER_ENGINE))),
                ..good.clone()
            },
            "nvfp4_torchao does not support matmul with rotated weights".into(),
        ),
        (
            Product { weights: with(|layout| layout.stacked(2)), bias: None, ..good.clone() },
            "wrong length for the stack of experts: expected 1, got 2".into(),
        ),
    ];
    for &scheme in Scheme::ALL.iter().filter(|scheme| !SCHEMES.contains(scheme)) {
        let product = Product { weights: zeroed(scheme, ScaleLayout::Linear), ..good.clone() };
        cases.push((
            product,
            format!(
                "{scheme} does not support matmul, whose weights must be one of mxfp8_e4m3, mxfp6_e2m3,"
            ),
        ));
    }
    for ((product, expected), backend) in
        cases.iter().flat_map(|case| Backend::all().map(move |backend| (case, backend)))
    {
        let got = message(product.on(backend));
        assert!(got.starts_with(expected), "{backend:?}: {got}");
    }

    let (linear, x) =
        (Linear::<f32>::new(&good.weights), |cols| Matrix::new(&good.x, 64 / cols, cols).unwrap());
    assert_eq!(
        message(cpu::matmul(x(64), linear.clone())),
        "wrong length for a row of x: expected 32, got 64"
    );
    assert_eq!(
        message(cpu::matmul_into(x(32), linear, &mut [0.0; 11])),
        "wrong length for the output: expected 12, got 11"
    );
}

#[test]
fn a_gpu_refuses_a_scratch_that_is_short_or_in_use() {
    let (gpu, needed) = (&GPUS[0], Gpu::matmul_scratch_len(1, 32).unwrap());
    let stream = gpu.stream().unwrap();
    let (x, mut y) =
        (gpu.zeroed::<f32>(32, &stream).unwrap(), gpu.zeroed::<f32>(1, &stream).unwrap());
    let (x, mut bytes) =
        (DeviceMatrix::new(&x, 1, 32).unwrap(), gpu.zeroed::<u8>(needed, &stream).unwrap());
    // SAFETY: the buffer outlives the calls, and both are refused before anything is queued.
    let alias = unsafe { mxcast::cuda::DeviceView::from_raw_parts(bytes.view().address(), 17) };
    let q = Quantized::from_parts(
        Layout::new(Scheme::Mxfp4, 1, 32).unwrap(),
        alias.slice(..16).unwrap(),
        alias.slice(16..).unwrap(),
    )
    .unwrap();
    let mut with = |len| {
        message(gpu.matmul_into(
            x,
            DeviceLinear::new(&q),
            &mut y,
            &mut bytes.view_mut().slice(..len).unwrap(),
            &stream,
        ))
    };
    assert_eq!(
        with(needed - 1),
        format!("wrong length for the scratch: expected {needed}, got {}", needed - 1)
    );
    assert_eq!(with(needed), "the buffers for the codes and the scratch overlap");
    assert!(message(Gpu::matmul_scratch_len(usize::MAX, usize::MAX)).contains("overflows"));
}
