//! `--calibration` with factors for error feedback, which are written by hand.

use mxcast::feedback::{Factor, Feedback};
use mxcast::{Matrix, Quantized, Recipe, ScaleRule, Scheme, bf16, reference};
use safetensors::Dtype;

use crate::calibration::{COLS, Case, DENSE, QUANTIZE, ROWS, floats, importance, weight};
use crate::gguf::check_holds;
use crate::gguf_files::model;
use crate::support::{matrix, tensor};

const WAVE: usize = 16;

/// The order, pivots and coefficients of a factor of this size.
fn factor(len: usize) -> (Vec<u32>, Vec<f32>, Vec<bf16>) {
    let coefficient = |index: usize| bf16::from_f32((index * 7 % 11) as f32 / 50.0 - 0.1);
    let pivots = (0..len).map(|place| 1.0 + (place % 5) as f32).collect();
    ((0..len as u32).rev().collect(), pivots, (0..len * (len - 1) / 2).map(coefficient).collect())
}

/// The first layer has both factors, the second that of its inputs, and the others none.
fn case(modules: &[&str]) -> Case {
    let mut case = Case::new("llama", modules);
    for (number, len, wave) in [(0, COLS, 1), (5, ROWS, WAVE as i64)] {
        let (order, pivots, coefficients) = factor(len);
        for (what, tensor) in [
            ("order", tensor(Dtype::I32, &[len], &order)),
            ("pivots", tensor(Dtype::F32, &[len], &pivots)),
            ("coefficients", tensor(Dtype::BF16, &[coefficients.len()], &coefficients)),
            ("wave", tensor(Dtype::I64, &[], &[wave])),
        ] {
            case.statistics.insert(format!("factor.{number}.{what}"), tensor);
        }
    }
    for (module, numbers) in modules.iter().zip([[0_i64, 5], [0, -1], [-1, -1]]) {
        case.set(module, "factors", tensor(Dtype::I64, &[2], &numbers));
    }
    case.save("2");
    case
}

/// The reference's result, and the sum of its losses.
fn expected(recipe: Recipe, has_outputs: bool) -> (Quantized, f64) {
    let ([inputs, outputs], values) = ([COLS, ROWS].map(factor), floats(&matrix(ROWS, COLS, 1.0)));
    let [inputs, outputs] = [&inputs, &outputs].map(|of| Factor::new(&of.0, &of.1, &of.2).unwrap());
    let along_rows = Feedback::new(inputs).unwrap();
    let feedback = if has_outputs {
        along_rows.between_rows(outputs, WAVE.try_into().unwrap())
    } else {
        along_rows
    };
    let found = reference::quantize_with_feedback(
        &recipe,
        Matrix::new(&values, ROWS, COLS).unwrap(),
        &feedback,
    )
    .unwrap();
    (found.quantized, found.losses.into_iter().map(f64::from).sum())
}

fn search(scheme: Scheme) -> Recipe {
    Recipe::new(scheme).scale_rule(ScaleRule::Search)
}

#[test]
fn each_layer_gets_the_references_bytes_and_is_ranked_by_its_loss() {
    let case = case(&DENSE[3..]);
    let fp8 = [Scheme::Fp8Tensor, Scheme::Fp8Row, Scheme::Fp8Tile128x128].map(Recipe::new);
    for recipe in [Scheme::Nvfp4CompressedTensors, Scheme::Mxfp4].map(search).into_iter().chain(fp8)
    {
        let report = case.folder.json(&QUANTIZE.replace("nvfp4", recipe.scheme().name()));
        let found = case.folder.load("out/model.safetensors");
        let [both, along_rows] = [true, false].map(|has_outputs| expected(recipe, has_outputs));
        for (module, (expected, _)) in DENSE[3..].iter().zip([&both, &along_rows]) {
            let name = weight(module);
            let codes = found.get(&format!("{name}_packed")).unwrap_or_else(|| &found[&name]);
            assert_eq!(&codes.bytes, expected.codes(), "{recipe:?}");
            assert_eq!(&found[&format!("{name}_scale")].bytes, expected.scales());
        }
        let share = report["effects"][0]["share"].as_f64().unwrap();
        assert!((share - both.1.max(along_rows.1) / (both.1 + along_rows.1)).abs() < 1e-6);
    }
}

#[test]
fn a_layer_with_no_factor_gets_the_weighted_search_and_a_fixed_rule_gets_neither() {
    let case = case(&DENSE);
    case.folder.run(&QUANTIZE.replace("nvfp4", "mxfp4"));
    case.check_search(DENSE[2], Scheme::Mxfp4, Some(&importance(2)));
    let (_, warnings) = case.folder.expect(0, &format!("{QUANTIZE} --scale-rule amax"));
    assert!(warnings.contains("only under the scale rule search"), "{warnings}");
    case.folder.run("quantize model plain --scheme nvfp4 --scale-rule amax");
    assert!(
        case.folder.bytes("out/model.safetensors") == case.folder.bytes("plain/model.safetensors")
    );
}

#[test]
fn in_gguf_errors_pass_between_rows_only_where_those_keep_their_order() {
    for (module, layer, has_outputs) in
        [(DENSE[3], "attn_output", true), (DENSE[0], "attn_q", false)]
    {
        let (case, values) = (case(&[module]), floats(&matrix(ROWS, COLS, 1.0)));
        case.folder.write(
            "in.gguf",
            model(&[(format!("blk.0.{layer}.weight"), vec![ROWS, COLS], values)]),
        );
        case.folder.run("quantize in.gguf out.gguf --scheme nvfp4 --calibration statistics");
        let recipe = search(Scheme::Nvfp4CompressedTensors).global_scale(1.0);
        check_holds(&case.folder.bytes("out.gguf"), vec![expected(recipe, has_outputs).0]);
    }
}

#[test]
fn a_factor_that_is_none_is_refused() {
    for (name, changed, words) in [
        ("factor.0.order", tensor(Dtype::I32, &[COLS], &[0; COLS]), "no permutation"),
        ("factor.0.order", tensor(Dtype::I32, &[1], &[0]), "not I32 [128]"),
        ("factor.5.wave", tensor(Dtype::I64, &[], &[0_i64]), "not positive"),
        ("factor.5.pivots", tensor(Dtype::F32, &[ROWS], &[f32::NAN; ROWS]), "a pivot is"),
        (
            &format!("{}.factors", weight(DENSE[0])),
            tensor(Dtype::I64, &[2], &[7_i64, -1]),
            "factor.7.wave is missing",
        ),
    ] {
        let mut case = case(&DENSE);
        case.statistics.insert(name.to_owned(), changed);
        case.save("2");
        case.folder.refuses(1, QUANTIZE, words);
    }
}
