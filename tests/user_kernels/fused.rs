//! The example's fused kernels equal the plain operation, followed by mxcast's quantize.

use mxcast::{Matrix, Recipe, ScaleLayout, Scheme, bf16, reference};
use rand::RngExt;

use crate::common::{assert_same, rng, sample};
use crate::loading::{download, for_each_build, junk, upload};

#[test]
#[ignore = "needs rust-src; CI runs it"]
fn rms_norm_to_fp8() {
    const ROWS: usize = 6;
    const EPSILON: f32 = 1e-6;
    for cols in [512, 1536, 8192] {
        // Each row is of small integers times one power of two, so its squares have the same sum in
        // any order. The weights are of any size.
        let mut rng = rng(1);
        let mut value = |index: usize| {
            f32::from(rng.random_range(-31..=31_i8)) * 2_f32.powi(7 * (index / cols) as i32 - 20)
        };
        let mut values: Vec<_> =
            (0..ROWS * cols).map(|index| bf16::from_f32(value(index))).collect();
        values[cols..2 * cols].fill(bf16::ZERO);
        values[2 * cols + 9] = bf16::NAN;
        let weights = sample::<bf16>(&mut rng, cols);

        let normalize = |row: &[bf16]| {
            let mean = row.iter().map(|x| x.to_f32().powi(2)).sum::<f32>() / cols as f32;
            let factor = 1.0 / (mean + EPSILON).sqrt();
            row.iter()
                .zip(&weights)
                .map(|(x, weight)| x.to_f32() * factor * weight.to_f32())
                .collect::<Vec<_>>()
        };
        let plain: Vec<f32> = values.chunks(cols).flat_map(normalize).collect();
        let recipe = Recipe::new(Scheme::Fp8Tile1x128);
        let expected =
            reference::quantize(&recipe, Matrix::new(&plain, ROWS, cols).unwrap()).unwrap();

        for_each_build("example", |build| {
            let buffers = [
                upload(&values),
                upload(&weights),
                junk(ROWS * cols),
                junk(expected.scales().len()),
            ];
            let [values, weights, codes, scales] =
                buffers.each_ref().map(|buffer| buffer.as_device_ptr());
            // SAFETY: the launch and the buffers are as the kernel's documentation asks.
            unsafe {
                launch_and_wait!(
                    build,
                    "rms_norm_to_fp8",
                    [ROWS as u32, cols as u32 / 16, 128],
                    values,
                    weights,
                    codes,
                    scales,
                    EPSILON
                )
            };
            assert_same(&download(&buffers[3]), expected.scales(), &("scales", build.target, cols));
            assert_same(&download(&buffers[2]), expected.codes(), &("codes", build.target, cols));
        });
    }
}

#[test]
#[ignore = "needs rust-src; CI runs it"]
fn silu_mul_to_nvfp4() {
    const ROWS: usize = 131;
    const BLOCKS: usize = 37;
    const COLS: usize = 16 * BLOCKS;
    const GLOBAL: f32 = 0.3;
    let input = sample::<bf16>(&mut rng(2), 2 * ROWS * COLS);
    let [gates, ups]: [Vec<f32>; 2] = [0, 1].map(|half| {
        input.chunks(COLS).skip(half).step_by(2).flatten().map(|x| x.to_f32()).collect()
    });
    let recipe =
        Recipe::new(Scheme::Nvfp4).global_scale(GLOBAL).scale_layout(ScaleLayout::Swizzled);

    for_each_build("example", |build| {
        // SiLU's approximations are the device's own, so the plain operation runs there too.
        let buffers = [upload(&gates), upload(&ups), junk(4 * gates.len())];
        let ([first, second, out], count) =
            (buffers.each_ref().map(|buffer| buffer.as_device_ptr()), gates.len());
        // SAFETY: each buffer has `count` values.
        unsafe {
            launch_and_wait!(
                build,
                "silu_mul",
                [count.div_ceil(64) as u32, 64, 0],
                first,
                second,
                out,
                count
            )
        };
        let plain = download::<f32>(&buffers[2]);
        for ((&gate, &up), &got) in gates.iter().zip(&ups).zip(&plain) {
            let exact = f64::from(gate) / (1.0 + f64::from(-gate).exp()) * f64::from(up);
            let is_near = (f64::from(got) - exact).abs() <= 2e-5 * exact.abs() + 1e-30;
            assert!(
                if exact.is_finite() { is_near } else { !got.is_finite() },
                "{gate} {up}: {got}"
            );
        }
        let expected =
            reference::quantize(&recipe, Matrix::new(&plain, ROWS, COLS).unwrap()).unwrap();

        let buffers = [
            upload(&input),
            junk(expected.codes().len()),
            upload(&vec![0_u8; expected.scales().len()]),
        ];
        let [input, codes, scales] = buffers.each_ref().map(|buffer| buffer.as_device_ptr());
        // SAFETY: the launch and the buffers are as the kernel's documentation asks.
        unsafe {
            launch_and_wait!(
                build,
                "silu_mul_to_nvfp4",
                [(2, ROWS as u32), 32, 0],
                input,
                codes,
                scales,
                GLOBAL,
                BLOCKS
            )
        };
        assert_same(&download(&buffers[2]), expected.scales(), &("scales", build.target));
        assert_same(&download(&buffers[1]), expected.codes(), &("codes", build.target));
    });
}
