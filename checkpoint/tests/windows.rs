//! Reading a layer's experts as one stack, and some rows or columns of a tensor.

use std::path::Path;

use mxcast::{Linear, Matrix, Quantized, Recipe, ScaleRule, Scheme, bf16, reference};
use mxcast_checkpoint::{
    Checkpoint, Choice, ErrorKind, Existing, Plan, QuantizeOptions, TensorRecipe, Workers,
};
use safetensors::tensor::TensorView;
use tempfile::TempDir;

const EXPERTS: usize = 11;
const SIDE: usize = 64;
const MODULE: &str = "model.layers.0.mlp.experts";
const PROJECTIONS: [&str; 3] = ["gate_proj", "up_proj", "down_proj"];

/// Each expert has its own size, and so its own global scale.
fn weights(expert: usize, projection: usize) -> Vec<bf16> {
    let value = |at: usize| ((at * at + projection) % 97) as f32 / 48.0 - 1.0;
    (0..SIDE * SIDE)
        .map(|at| bf16::from_f32(value(at) * (1 + expert + projection) as f32))
        .collect()
}

/// A model whose experts are two stacks, or else linear layers of their own.
fn converted(is_stacked: bool, scheme: Scheme) -> (TempDir, Checkpoint) {
    let (folder, mut tensors) = (TempDir::new().unwrap(), Vec::new());
    let stack = |of: &[usize]| {
        (0..EXPERTS)
            .flat_map(|expert| of.iter().flat_map(move |&each| weights(expert, each)))
            .collect()
    };
    if is_stacked {
        tensors.push((
            format!("{MODULE}.gate_up_proj"),
            vec![EXPERTS, 2 * SIDE, SIDE],
            stack(&[0, 1]),
        ));
        tensors.push((format!("{MODULE}.down_proj"), vec![EXPERTS, SIDE, SIDE], stack(&[2])));
    } else {
        for (expert, each) in (0..EXPERTS).flat_map(|expert| [0, 1, 2].map(|each| (expert, each))) {
            let name = format!("{MODULE}.{expert}.{}.weight", PROJECTIONS[each]);
            tensors.push((name, vec![SIDE, SIDE], weights(expert, each)));
        }
    }
    let views = tensors.iter().map(|(name, shape, values): &(_, _, Vec<bf16>)| {
        (
            name,
            TensorView::new(safetensors::Dtype::BF16, shape.clone(), bytemuck::cast_slice(values))
                .unwrap(),
        )
    });
    safetensors::serialize_to_file(views, None, &folder.path().join("model.safetensors")).unwrap();
    std::fs::write(folder.path().join("config.json"), r#"{"model_type": "qwen3_moe"}"#).unwrap();
    let (source, out) = (Checkpoint::open(&folder).unwrap(), folder.path().join("out"));
    let choose = |_| Choice::Linear(TensorRecipe::new(scheme));
    let plan = Plan::quantize(&source, &QuantizeOptions::default(), choose, &()).unwrap();
    plan.write(&out, Existing::Refuse, &Workers::cpu(), &()).unwrap();
    let written = Checkpoint::open(out).unwrap();
    (folder, written)
}

fn gate_and_up_by_the_reference(scheme: Scheme) -> Quantized {
    let values = Vec::from_iter(
        (0..EXPERTS).flat_map(|expert| [weights(expert, 0), weights(expert, 1)].concat()),
    );
    let matrix = Matrix::new(&values, EXPERTS * 2 * SIDE, SIDE).unwrap().stacked(EXPERTS).unwrap();
    let searching = Some(Recipe::new(scheme).scale_rule(ScaleRule::Search))
        .filter(|each| each.layout(1, 1).is_ok());
    reference::quantize(&searching.unwrap_or(Recipe::new(scheme)), matrix).unwrap()
}

#[test]
fn experts_are_one_stack_however_they_are_stored() {
    for scheme in [Scheme::Nvfp4CompressedTensors, Scheme::Mxfp4, Scheme::Fp8Row] {
        let expected = gate_and_up_by_the_reference(scheme);
        let up = (0..EXPERTS)
            .map(|expert| expected.rows((2 * expert + 1) * SIDE..(2 * expert + 2) * SIDE).unwrap());
        let up = Quantized::stack(&up.collect::<Vec<_>>()).unwrap();
        for is_stacked in [true, false] {
            let (_folder, checkpoint) = converted(is_stacked, scheme);
            assert!(checkpoint.quantized(&format!("{MODULE}.gate_up_proj")).unwrap() == expected);
            assert!(checkpoint.quantized(&format!("{MODULE}.up_proj")).unwrap() == up);
            let absent = checkpoint.quantized(&format!("{MODULE}.w2")).unwrap_err();
            assert_eq!(absent.kind(), ErrorKind::NoSuchTensor);
        }
    }
}

#[test]
fn a_stack_multiplies_as_each_expert_does_alone() {
    let ((_folder, checkpoint), x) = (converted(false, Scheme::Nvfp4), [0.5_f32; SIDE]);
    let stack = checkpoint.quantized(&format!("{MODULE}.down_proj")).unwrap();
    let last = checkpoint.quantized(&format!("{MODULE}.10.down_proj.weight")).unwrap();
    let [by_stack, alone] =
        [Linear::<f32>::new(&stack).experts(EXPERTS, &[10_u32]), Linear::new(&last)]
            .map(|linear| reference::matmul(Matrix::new(&x, 1, SIDE).unwrap(), linear).unwrap());
    assert_eq!(by_stack, alone);
}

#[test]
fn a_window_has_those_rows_and_columns_of_each_matrix() {
    let (rows, cols) = (40..100, 16..48);
    let all =
        reference::dequantize::<f32>(&gate_and_up_by_the_reference(Scheme::Nvfp4CompressedTensors))
            .unwrap();
    let of_expert = |matrix: &[f32]| {
        Vec::from_iter(rows.clone().flat_map(|row| &matrix[row * SIDE..][cols.clone()]).copied())
    };
    let expected = Vec::from_iter(all.chunks(2 * SIDE * SIDE).flat_map(of_expert));
    for is_stacked in [true, false] {
        let (_folder, checkpoint) = converted(is_stacked, Scheme::Nvfp4);
        let whole = checkpoint.window(&format!("{MODULE}.gate_up_proj")).unwrap();
        let window = whole.clone().rows(rows.clone()).unwrap().cols(cols.clone()).unwrap();
        assert_eq!(window.shape(), (EXPERTS, 60, 32));
        assert!(reference::dequantize::<f32>(&window.quantized().unwrap()).unwrap() == expected);
        assert!(window.to_f32().unwrap() == expected);
        assert_eq!(window.clone().rows(5..5).unwrap().quantized().unwrap().layout().elements(), 0);

        let cut = window.cols(1..).unwrap();
        assert_eq!(cut.to_f32().unwrap()[..31], expected[1..32]);
        assert!(
            cut.quantized()
                .unwrap_err()
                .to_string()
                .starts_with("the columns 17..48 cut the blocks")
        );
        assert_eq!(
            whole.rows(..=2 * SIDE).unwrap_err().to_string(),
            "the range is not within its 128 rows"
        );
    }
}

#[test]
fn every_kind_of_stored_tensor_has_windows() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../cli/tests/fixtures");
    for file in [
        "global-scales.gguf",
        "version-2-separate.safetensors",
        "version-2-blocks.safetensors",
        "version-1.safetensors",
    ] {
        let checkpoint = Checkpoint::open(fixtures.join(file)).unwrap();
        for tensor in checkpoint.tensors().filter(|tensor| tensor.dtype().float().is_some()) {
            let window = checkpoint.window(tensor.name()).unwrap();
            let ((_, rows, cols), all) = (window.shape(), window.to_f32().unwrap());
            assert_eq!(all.len(), tensor.elements());
            let last_rows = window.rows(rows - 1..).unwrap();
            let expected = Vec::from_iter(
                all.chunks(rows * cols).flat_map(|matrix| &matrix[(rows - 1) * cols..]).copied(),
            );
            assert_eq!(last_rows.to_f32().unwrap(), expected, "{file}: {}", tensor.name());
            if tensor.scheme().is_some() {
                assert_eq!(
                    reference::dequantize::<f32>(&last_rows.quantized().unwrap()).unwrap(),
                    expected
                );
            }
        }
    }
}

#[test]
fn mapped_codes_outlive_their_checkpoint() {
    let (folder, checkpoint) = converted(false, Scheme::Nvfp4);
    let window =
        checkpoint.window(&format!("{MODULE}.3.up_proj.weight")).unwrap().rows(7..).unwrap();
    // SAFETY: the file is this test's own, and is not changed.
    let (mapped, read) = (unsafe { window.mapped() }.unwrap(), window.quantized().unwrap());
    drop(checkpoint);
    #[cfg(target_os = "linux")]
    assert!(
        std::fs::read_to_string("/proc/self/maps")
            .unwrap()
            .contains(folder.path().to_str().unwrap())
    );
    assert_eq!(reference::dequantize::<f32>(&mapped), reference::dequantize(&read));
}
