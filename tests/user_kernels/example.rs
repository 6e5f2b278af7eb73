//! The example's kernels that show one routine each.

use mxcast::number::f8e4m3fn;
use mxcast::{Matrix, Recipe, ScaleRule, Scheme, math, reference};
use rand::RngExt;

use crate::common::golden::{self, hex};
use crate::common::{assert_same, rng};
use crate::loading::{Build, download, for_each_build, kernels, ptx, upload};

#[test]
#[ignore = "needs rust-src; CI runs it"]
fn a_users_kernels_give_the_right_bits() {
    for_each_build("example", check);
}

fn check(build: &Build) {
    for (name, _) in
        kernels(&ptx("example", build.target)).filter(|(_, text)| text.contains(".local"))
    {
        assert!(["spiral", "tanh_e4m3"].contains(&name), "{name} should stay in registers");
    }
    macro_rules! run {
        ($kernel:ident($($buffer:ident),+), $count:expr) => {{
            let count: usize = $count;
            // SAFETY: each buffer holds `count` of the items that the kernel's parameter names.
            unsafe {
                launch_and_wait!(build, stringify!($kernel), [count.div_ceil(64) as u32, 64, 0], $($buffer.as_device_ptr(),)+ count)
            };
        }};
    }

    let mut rng = rng(1);
    let inputs: Vec<f32> =
        (0..3200).map(|index| rng.random_range(-1.0..1.0) * index as f32).collect();
    let (values, codes, scales) = (upload(&inputs), upload(&[0_u8; 2400]), upload(&[0_u8; 100]));
    run!(relu_to_mxfp6(values, codes, scales), 100);
    let rectified: Vec<f32> =
        inputs.iter().map(|&value| if value > 0.0 { value } else { 0.0 }).collect();
    let recipe = Recipe::new(Scheme::Mxfp6E2m3).scale_rule(ScaleRule::Even);
    let expected = reference::quantize(&recipe, Matrix::new(&rectified, 100, 32).unwrap()).unwrap();
    let got: [Vec<u8>; 2] = [download(&codes), download(&scales)];
    assert_eq!(got.each_ref(), [expected.codes(), expected.scales()]);

    let cases: Vec<_> =
        golden::stochastic().filter(|case| case.codec.format().name() == "e2m1").collect();
    let values = upload(&cases.iter().map(|case| [case.value(); 8]).collect::<Vec<_>>());
    let random = upload(&cases.iter().map(|case| [case.random.unwrap(); 8]).collect::<Vec<_>>());
    let scales = upload(&cases.iter().map(|case| case.scale.to_bits()).collect::<Vec<_>>());
    let codes = upload(&vec![0_u32; cases.len()]);
    run!(dither_to_fp4(values, random, scales, codes), cases.len());
    assert_same(
        &download(&codes),
        &cases.iter().map(|case| case.stored * 0x1111_1111).collect::<Vec<_>>(),
        &"dither",
    );

    let (codes, values) = (upload(&(0..=255).collect::<Vec<u8>>()), upload(&[0_u32; 256]));
    run!(decode_e5m2(codes, values), 64);
    let expected: Vec<_> = golden::rows(golden::DECODE)
        .filter(|row| row[0] == "e5m2")
        .map(|row| hex(row[2]))
        .collect();
    assert_same(&download(&values), &expected, &"decode");

    // The conformance tests check the host's products against exact arithmetic.
    let pairs: Vec<[f8e4m3fn; 2]> =
        bytemuck::pod_collect_to_vec(&(0..=u16::MAX).collect::<Vec<_>>());
    let [numbers, factors] =
        [0, 1].map(|side| upload(&pairs.iter().map(|pair| pair[side]).collect::<Vec<_>>()));
    run!(multiply_e4m3(numbers, factors), pairs.len());
    assert_same(
        &download(&numbers),
        &pairs.iter().map(|&[a, b]| a * b).collect::<Vec<_>>(),
        &"multiply",
    );

    // The math tests check the host's functions against mpmath. These angles reach 2^99.
    let angles: Vec<f32> = (0..100).map(|power| rng.random::<f32>() * 2_f32.powi(power)).collect();
    let decays: Vec<f32> = (0..100).map(|_| rng.random_range(-20.0..20.0)).collect();
    let turned = |(&angle, &decay): (&f32, &f32)| {
        let ((sin, cos), size) = (math::sincos(angle), math::exp(-decay));
        [size * (3.0 * cos - 0.7 * sin), size * (3.0 * sin + 0.7 * cos)]
    };
    let expected: Vec<_> = angles.iter().zip(&decays).map(turned).collect();
    let (points, angles, decays) =
        (upload(&[[3.0_f32, 0.7]; 100]), upload(&angles), upload(&decays));
    run!(spiral(points, angles, decays), 100);
    assert_same(&download(&points), &expected, &"spiral");

    let codes: Vec<_> = (0..=255).map(f8e4m3fn::from_bits).collect();
    let numbers = upload(&codes);
    run!(tanh_e4m3(numbers), 256);
    assert_same(&download(&numbers), &codes.iter().map(|x| x.tanh()).collect::<Vec<_>>(), &"tanh");
}
