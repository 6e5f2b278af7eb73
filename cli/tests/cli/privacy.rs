//! An output holds nothing but the model, and is open to nobody who could not read that.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::support::{Folder, SHARDS};

fn mode(folder: &Folder, name: &str) -> u32 {
    folder.path(name).metadata().unwrap().permissions().mode() & 0o777
}

fn set_mode(folder: &Folder, name: &str, mode: u32) {
    fs::set_permissions(folder.path(name), Permissions::from_mode(mode)).unwrap();
}

#[test]
fn only_what_loaders_read_and_the_notices_are_copied() {
    let folder = Folder::with_model();
    let config = json!({
        "auto_map": {"AutoModel": "modeling_own.OwnModel"},
        "train_file": "train.jsonl",
        "script": "train.py",
    });
    folder.write("model/config.json", config.to_string());
    folder.write("model/modeling_own.py", "from .layers import Layer\nopen('font.ttf')  # train");
    folder.write("model/modules.json", r#"[{"path": "1_Pooling"}]"#);
    let copied = [
        "1_Pooling/config.json",
        "LICENSE",
        "README.md",
        "additional_chat_templates/tool.jinja",
        "font.ttf",
        "generation_config.json",
        "layers.py",
        "qformer_tokenizer/tokenizer_config.json",
        "spiece.model",
    ];
    let private = [
        "1_Pooling/notes.txt",
        "logs/config.json",
        "train.jsonl",
        "train.py",
        "training_config.json",
        "wandb/run.json",
    ];
    copied.iter().chain(&private).for_each(|name| folder.write(&format!("model/{name}"), "{}"));

    let report = folder.json("quantize model out --scheme mxfp4");
    let mut expected =
        [&copied[..], &["modeling_own.py", "modules.json", "tokenizer.json"]].concat();
    expected.sort_unstable();
    assert_eq!(report["files_copied"], json!(expected));
    let left_out = [
        "1_Pooling/notes.txt",
        "logs/",
        "train.jsonl",
        "train.py",
        "training_config.json",
        "wandb/",
    ];
    assert_eq!(report["files_left_out"], json!(left_out));
    assert_eq!(folder.tree("out").len(), expected.len() + 4);
    let text = folder.run("dequantize out back");
    assert!(text.contains(&format!("Files copied: {}\n", expected.join(", "))), "{text}");
}

#[test]
fn a_link_is_followed_only_within_the_model_and_its_cache() {
    let folder = Folder::with_model();
    let blob = format!("hub/blobs/ab/{}", "ab".repeat(32));
    folder.write(&blob, "merges");
    folder.write("secret", "private");
    for (target, name) in [
        (&*format!("../{blob}"), "merges.txt"),
        ("tokenizer.json", "vocab.json"),
        ("../secret", "README.md"),
    ] {
        symlink(target, folder.path(&format!("model/{name}"))).unwrap();
    }
    let report = folder.json("quantize model out --scheme mxfp4");
    assert_eq!(report["files_copied"], json!(["merges.txt", "tokenizer.json", "vocab.json"]));
    assert_eq!(report["files_left_out"], json!(["README.md"]));

    for name in ["tokenizer.json", "config.json", SHARDS[1]] {
        let [inside, outside] = [format!("model/{name}"), name.into()].map(|at| folder.path(&at));
        fs::rename(&inside, &outside).unwrap();
        symlink(&outside, &inside).unwrap();
        let words = format!("{name}, outside the model and its cache");
        folder.refuses(1, "quantize model new --scheme mxfp4", &words);
        fs::rename(&outside, &inside).unwrap();
    }
}

#[test]
fn an_output_is_no_more_readable_than_its_input() {
    let folder = Folder::with_model();
    let run = |arguments: &str| {
        assert!(folder.after("umask 022", arguments).output().unwrap().status.success());
    };
    let names = [SHARDS[0], SHARDS[1], "tokenizer.json"];
    for (of_folder, expected) in [(0o755, [0o600, 0o640, 0o644]), (0o700, [0o600; 3])] {
        set_mode(&folder, "model", of_folder);
        for (name, mode) in names.iter().zip([0o600, 0o640, 0o666]) {
            set_mode(&folder, &format!("model/{name}"), mode);
        }
        run("quantize model out --force --scheme mxfp4");
        assert_eq!(names.map(|name| mode(&folder, &format!("out/{name}"))), expected);
    }
    run(&format!("quantize model/{} file --scheme mxfp4", SHARDS[0]));
    run("cast file raw --from e4m3 --to f32");
    assert_eq!(["file", "raw"].map(|name| mode(&folder, name)), [0o600; 2]);
}

#[test]
fn a_link_is_replaced_and_never_written_through() {
    let folder = Folder::with_model();
    folder.write("model/additional_chat_templates/tool.jinja", "new");
    folder.write("elsewhere/tool.jinja", "old");
    folder.write("out/notes.txt", "mine");
    symlink("../elsewhere", folder.path("out/additional_chat_templates")).unwrap();
    symlink("../elsewhere/tool.jinja", folder.path("out/tokenizer.json")).unwrap();
    symlink("elsewhere/tool.jinja", folder.path("link")).unwrap();
    folder.write("raw", 1.0_f32.to_le_bytes());
    folder.run("quantize model out --scheme mxfp4 --force");
    folder.run("cast raw link --from f32 --to e4m3 --force");
    assert_eq!(folder.bytes("out/additional_chat_templates/tool.jinja"), b"new");
    assert_eq!([folder.bytes("link"), folder.bytes("elsewhere/tool.jinja")], [&[0x38][..], b"old"]);
}
