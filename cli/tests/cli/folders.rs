//! What a model's folder holds besides its weights, and folders that are large or unfinished.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::support::{Folder, INDEX, SHARDS, matrix};

#[test]
fn weights_outside_the_index_and_in_subfolders_are_carried_over() {
    let folder = Folder::new();
    folder.copy_fixture("models/dense_module", "model");
    folder.save("model/sparse_linear.safetensors", &[("sparse.weight", matrix(1, 64, 1.0))], &[]);
    folder.write("model/colbert_linear.pt", "a pickle");
    folder.run("quantize model out --scheme fp8_row");
    let [mut before, mut after] = ["model", "out"].map(|model| folder.tree(model));
    for rewritten in ["config.json", "model.safetensors"] {
        assert!(before.remove(rewritten).unwrap() != after.remove(rewritten).unwrap());
    }
    assert!(after.contains_key("2_Dense/model.safetensors") && after == before);
}

#[test]
fn layers_that_predict_further_tokens_are_kept_and_ignored() {
    let folder = Folder::new();
    folder.copy_fixture("models/token_predictor", "model");
    let report = folder.json("quantize model out --scheme fp8_row");
    assert_eq!(report["quantized"], json!(["model.layers.0.mlp.down_proj.weight"]));
    let ignore = folder.parse("out/config.json")["quantization_config"]["ignore"].take();
    for module in ["model.layers.1.eh_proj", "model.layers.1.shared_head.head"] {
        assert!(ignore.as_array().unwrap().contains(&module.into()));
    }
}

#[test]
fn latent_attention_s_pair_shares_a_global_scale() {
    let folder = Folder::new();
    folder.copy_fixture("models/fused_pair", "model");
    folder.run("quantize model out --scheme nvfp4");
    folder.run("quantize model/model.safetensors alone --scheme nvfp4");
    let scales = |file| {
        let tensors = folder.load(file);
        ["wq_a", "wkv"]
            .map(|name| tensors[&format!("model.layers.0.attn.{name}.weight_global_scale")].clone())
    };
    let [of_smaller, of_larger] = scales("alone");
    assert_ne!(of_smaller, of_larger);
    assert_eq!(scales("out/model.safetensors"), [of_larger.clone(), of_larger]);
}

#[test]
fn a_diffusers_component_converts_and_a_pipeline_names_its_components() {
    let folder = Folder::new();
    let weights = [("transformer_blocks.0.attn.to_q.weight", matrix(4, 64, 1.0))];
    let (plain, variant) =
        ("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.fp16.safetensors");
    folder.write("pipeline/model_index.json", "{}");
    for (component, files) in [("a", &[plain][..]), ("b", &[plain, variant]), ("c", &[variant])] {
        folder.write(
            &format!("pipeline/{component}/config.json"),
            r#"{"_diffusers_version": "0.40.0"}"#,
        );
        files
            .iter()
            .for_each(|file| folder.save(&format!("pipeline/{component}/{file}"), &weights, &[]));
        let report =
            folder.json(&format!("quantize pipeline/{component} {component} --scheme nvfp4"));
        assert_eq!(report["files_left_out"], json!(files[1..]));
        assert_eq!(
            folder.tree(component).into_keys().collect::<Vec<_>>(),
            ["config.json", files[0]]
        );
    }
    folder.refuses(
        1,
        "quantize pipeline out --scheme nvfp4",
        "name one of them: pipeline/a, pipeline/b",
    );
}

#[test]
fn layers_are_sorted_by_number_and_those_that_repeat_are_grouped() {
    let folder = Folder::new();
    let names: Vec<_> = (0..12).map(|layer| format!("layers.{layer}.fc.weight")).collect();
    let rows = |layer| if [2, 10].contains(&layer) { layer } else { 4 };
    let tensors: Vec<_> = names
        .iter()
        .enumerate()
        .map(|(layer, name)| (&**name, matrix(rows(layer), 32, 1.0)))
        .collect();
    folder.save_model("model", json!({}), &tensors);
    for command in ["inspect model", "quantize model out --scheme mxfp4 --dry-run"] {
        let report = folder.run(command);
        let listed =
            report.lines().filter_map(|line| line.split("  ").next()?.strip_prefix("layers."));
        assert_eq!(
            listed.collect::<Vec<_>>(),
            ["{0-1,3-9,11}.fc.weight", "2.fc.weight", "10.fc.weight"]
        );
    }
}

#[test]
fn more_shards_than_may_be_open_at_once() {
    let (folder, mut weight_map) = (Folder::new(), BTreeMap::new());
    for shard in 0..163 {
        let (name, file) =
            (format!("layers.{shard}.fc.weight"), format!("model-{shard:05}-of-00163.safetensors"));
        folder.save(&format!("model/{file}"), &[(&name, matrix(2, 32, 1.0))], &[]);
        weight_map.insert(name, file);
    }
    folder.write(
        &format!("model/{INDEX}"),
        json!({"metadata": null, "weight_map": weight_map}).to_string(),
    );
    folder.write("model/config.json", "{}");
    for command in [
        "quantize model q --scheme nvfp4",
        "quantize model q --scheme mxfp4 --force",
        "dequantize q back",
        "compare model q",
    ] {
        let output = folder.after("ulimit -n 100", command).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    assert_eq!(folder.tree("back").len(), 165);
}

#[test]
fn a_file_past_a_limit_or_cut_short_is_refused_as_such() {
    for (name, megabytes) in [("config.json", 64), (INDEX, 128)] {
        let (folder, path) = (Folder::with_model(), format!("model/{name}"));
        let whole = folder.bytes(&path);
        folder.write(&path, &whole[..whole.len() / 2]);
        folder.refuses(1, "inspect model", "truncated");
        let nested = format!(
            r#"{{"metadata": {{"a": {}{}}}, "weight_map": {{}}}}"#,
            "[".repeat(129),
            "]".repeat(129)
        );
        folder.write(&path, nested);
        folder.refuses(1, "inspect model", "recursion limit");
        File::create(folder.path(&path)).unwrap().set_len(megabytes * 1_000_000 + 1).unwrap();
        folder.refuses(1, "inspect model", &format!("the limit is {megabytes} MB"));
    }
    let folder = Folder::with_model();
    let (path, whole) =
        (format!("model/{}", SHARDS[0]), folder.bytes(&format!("model/{}", SHARDS[0])));
    for len in [0, 5, 100, whole.len() - 1] {
        folder.write(&path, &whole[..len]);
        folder.refuses(1, "inspect model", "truncated");
    }
}

#[test]
fn safetensors_do_not_go_to_a_gguf_name() {
    Folder::with_matrix().refuses(2, "quantize in out.gguf --scheme mxfp4", "so OUT is too");
}

#[test]
fn force_swaps_a_whole_folder_unless_it_holds_other_files() {
    let folder = Folder::with_model();
    let replace = || {
        folder.run("quantize model out --scheme mxfp4 --force");
        folder.path("out").metadata().unwrap().ino()
    };
    let (first, second) = (replace(), replace());
    assert_eq!(first != second, cfg!(target_os = "linux"));
    folder.write("out/notes.txt", "mine");
    assert_eq!(replace(), second);
}

#[test]
fn a_folder_that_is_half_old_and_half_new_is_refused() {
    let folder = Folder::with_model();
    folder.run("quantize model new --scheme nvfp4");
    let cut_off = |leave: &dyn Fn()| {
        folder.run("quantize model out --scheme mxfp4 --force");
        folder.run("dequantize out back --force");
        fs::copy(
            folder.path(&format!("new/{}", SHARDS[0])),
            folder.path(&format!("out/{}", SHARDS[0])),
        )
        .unwrap();
        leave();
        folder.expect(1, "dequantize out back --force").1
    };
    assert!(
        cut_off(&|| folder.write("out/.mxcast-unfinished", "")).contains("writing it was cut off")
    );
    // The first release left no mark, but removed the config first.
    assert!(
        cut_off(&|| fs::remove_file(folder.path("out/config.json")).unwrap())
            .contains("is unfinished")
    );
    assert!(cut_off(&|| {}).contains("is unfinished"));
}
