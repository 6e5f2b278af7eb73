//! Against the blocks that torchao and gfloat made.

use mxcast::{Quantized, Recipe, ScaleRule, Scheme, bf16};
use safetensors::SafeTensors;

use crate::common::backend::{Backend, Offsets};
use crate::common::{Sample, assert_same, assert_same_quantized};

pub struct Golden(SafeTensors<'static>);

impl Golden {
    pub fn new(file: &'static [u8]) -> Self {
        Self(SafeTensors::deserialize(file).unwrap())
    }

    pub fn shape(&self, name: &str) -> [usize; 2] {
        self.0.tensor(name).expect(name).shape().try_into().unwrap()
    }

    pub fn get<T: bytemuck::Pod>(&self, name: &str) -> Vec<T> {
        bytemuck::pod_collect_to_vec(self.0.tensor(name).expect(name).data())
    }

    /// The files keep FP6 one to a byte; four of those make three packed bytes.
    fn quantized(&self, prefix: &str, recipe: &Recipe, scheme: Scheme) -> Quantized {
        let (mut codes, scales) =
            (self.get::<u8>(&format!("{prefix}.codes")), self.get(&format!("{prefix}.scales")));
        if scheme.name().starts_with("mxfp6") {
            let pack = |four: &[u8]| {
                [four[0] | four[1] << 6, four[1] >> 2 | four[2] << 4, four[2] >> 4 | four[3] << 2]
            };
            codes = codes.chunks(4).flat_map(pack).collect();
        }
        Quantized::from_parts(recipe.layout(scales.len(), 32).unwrap(), codes, scales).unwrap()
    }
}

/// Each scheme and rule that the peers have, with the name that the files give the rule.
fn peer_recipes() -> impl Iterator<Item = (Scheme, ScaleRule, &'static str)> {
    let rules = [ScaleRule::Floor, ScaleRule::Ceil, ScaleRule::Even, ScaleRule::Rceil];
    let floats =
        [Scheme::Mxfp8E4m3, Scheme::Mxfp8E5m2, Scheme::Mxfp6E2m3, Scheme::Mxfp6E3m2, Scheme::Mxfp4];
    floats.into_iter().flat_map(move |scheme| rules.map(|rule| (scheme, rule, rule.name())))
}

fn check_finite<T: Sample>() {
    let golden = Golden::new(include_bytes!("../golden/blocks/mx.safetensors"));
    let input: Vec<T> = golden.get(&format!("{}.input", T::NAME));
    let others = [
        (Scheme::Mxint8, ScaleRule::Floor, "floor"),
        (Scheme::Mxfp4, ScaleRule::Even, "compressed_tensors"),
    ];
    for (scheme, rule, rule_name) in peer_recipes().chain(others) {
        let (prefix, recipe) =
            (format!("{}.{scheme}.{rule_name}", T::NAME), Recipe::new(scheme).scale_rule(rule));
        let rows: Vec<u32> = golden.get(&format!("{prefix}.rows"));
        assert!(rows.len() > 70, "{prefix}");
        let values: Vec<T> =
            rows.iter().flat_map(|&row| &input[row as usize * 32..][..32]).copied().collect();
        let expected = golden.quantized(&prefix, &recipe, scheme);
        let decoded: Vec<f32> = golden.get(&format!("{prefix}.dequantized"));
        for backend in Backend::all() {
            for at in [Offsets::NONE, Offsets { values: 1, ..Offsets::NONE }] {
                let context = (backend, &prefix, at);
                assert_same_quantized(
                    &backend.quantize(&recipe, &values, [rows.len(), 32], at),
                    &expected,
                    &context,
                );
                assert_same(&backend.dequantize::<f32>(&expected, at), &decoded, &context);
            }
        }
    }
}

#[test]
fn finite_blocks_match_the_peers() {
    check_finite::<f32>();
    check_finite::<bf16>();
}

/// Rows 0 and 3 hold a NaN, on which torchao agrees but for its junk codes. Rows 1 and 2 hold an
/// Inf, which torchao hides under a finite scale and mxcast does not.
fn check_special<T: Sample>() {
    let golden = Golden::new(include_bytes!("../golden/blocks/mx_special.safetensors"));
    let input: Vec<T> = golden.get(&format!("{}.input", T::NAME));
    for (scheme, rule, rule_name) in peer_recipes() {
        let (prefix, recipe) =
            (format!("{}.{scheme}.{rule_name}", T::NAME), Recipe::new(scheme).scale_rule(rule));
        let peers = golden.quantized(&prefix, &recipe, scheme);
        let peers_decoded: Vec<f32> = golden.get(&format!("{prefix}.dequantized"));
        let canonical =
            |value: f32| if value.is_nan() { f32::from_bits(0x7fff_ffff) } else { value };
        let peers_decoded: Vec<f32> = peers_decoded.into_iter().map(canonical).collect();
        assert_eq!([peers.scales()[0], peers.scales()[3]], [255; 2]);
        for backend in Backend::all() {
            let context = (backend, &prefix);
            let got = backend.quantize(&recipe, &input, [4, 32], Offsets::NONE);
            assert_eq!(got.scales(), &[255; 4], "{context:?}");
            assert!(got.codes().iter().all(|&byte| byte == 0), "{context:?}");
            assert_same(
                &backend.dequantize::<f32>(&got, Offsets::NONE),
                &[canonical(f32::NAN); 128],
                &context,
            );
            assert_same(
                &backend.dequantize::<f32>(&peers, Offsets::NONE),
                &peers_decoded,
                &context,
            );
        }
    }
}

#[test]
fn special_blocks_are_nan() {
    check_special::<f32>();
    check_special::<bf16>();
}
