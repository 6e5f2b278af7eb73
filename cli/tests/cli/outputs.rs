//! An output appears whole or not at all, and replaces nothing unasked.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use safetensors::Dtype;
use serde_json::json;

use crate::support::{Folder, INDEX, SHARDS, headed, matrix, tensor, wave};

fn send(signal: &str, child: &Child) {
    let script = format!("kill -{signal} {}", child.id());
    assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
}

#[test]
fn nothing_is_overwritten_unasked() {
    let folder = Folder::with_matrix();
    fs::write(folder.path("out"), "precious").unwrap();
    fs::create_dir(folder.path("folder")).unwrap();
    folder.refuses(1, "quantize in out --scheme mxfp4", "out exists; pass --force");
    folder.refuses(1, "quantize in ./in --scheme mxfp4 --force", "is the input");
    folder.refuses(1, "quantize in folder --scheme mxfp4 --force", "is not a regular file");
    folder.refuses(1, "quantize in missing/out --scheme mxfp4", "cannot create missing/out");
    assert_eq!(folder.bytes("out"), b"precious");
}

#[test]
fn a_write_that_fails_midway_leaves_the_old_file() {
    let folder = Folder::new();
    folder.save("in", &[("w", tensor(Dtype::F32, &[256, 256], &wave(1 << 16)))], &[]);
    fs::write(folder.path("out"), "old").unwrap();
    let output =
        folder.after("ulimit -f 8", "quantize in out --scheme mxfp8 --force").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("cannot write out: File too large"),
        "{output:?}"
    );
    assert_eq!(
        (folder.names(), folder.bytes("out")),
        (vec!["in".to_owned(), "out".to_owned()], b"old".to_vec())
    );
}

#[test]
fn a_signal_leaves_no_partial_file_even_under_nohup() {
    let folder = Folder::new();
    let mut command = folder.after(r#"trap "" HUP"#, "cast - out --from fp8 --to f32");
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    // Once a write larger than the pipe has gone through, the output has been started.
    let mut pipe = child.stdin.take().unwrap();
    pipe.write_all(&vec![0; 4 << 20]).unwrap();
    assert_eq!(folder.names().len(), 1);
    send("HUP", &child);
    send("TERM", &child);
    assert_eq!((child.wait().unwrap().signal(), folder.names().len()), (Some(15), 0));
}

#[test]
fn overwriting_keeps_a_private_file_private() {
    let folder = Folder::with_matrix();
    fs::write(folder.path("out"), "").unwrap();
    fs::set_permissions(folder.path("out"), fs::Permissions::from_mode(0o600)).unwrap();
    folder.run("quantize in out --scheme mxfp4 --force");
    assert_eq!(fs::metadata(folder.path("out")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn the_input_is_never_the_output() {
    let folder = Folder::with_model();
    let before = folder.tree("model");
    symlink("model", folder.path("link")).unwrap();
    fs::create_dir(folder.path("links")).unwrap();
    for name in before.keys() {
        symlink(format!("../model/{name}"), folder.path(&format!("links/{name}"))).unwrap();
    }
    fs::hard_link(folder.path(&format!("model/{}", SHARDS[0])), folder.path("hard")).unwrap();
    for pair in [
        "model model",
        "model ./model/../model/.",
        "model link",
        "link model",
        "model links",
        &format!("hard model/{}", SHARDS[0]),
    ] {
        folder.refuses(1, &format!("quantize {pair} --scheme mxfp4 --force"), "is the input");
    }
    assert!(folder.tree("model") == before);
}

#[test]
fn force_replaces_only_what_mxcast_writes() {
    let folder = Folder::with_model();
    folder.run("quantize model fresh --scheme fp8");
    fs::create_dir(folder.path("out")).unwrap();
    folder.run("quantize model out --scheme mxfp4");
    folder.write("out/notes/mine.txt", "precious");
    folder.refuses(1, "quantize model out --scheme fp8", "out exists, and is not empty");
    folder.refuses(1, "quantize model out --scheme fp8 --dry-run", "out exists, and is not empty");
    let (_, warnings) = folder.expect(0, "quantize model out --scheme fp8 --force");
    assert!(warnings.contains("these files stay in out: notes\n"), "{warnings}");
    let mut expected = folder.tree("fresh");
    expected.insert("notes/mine.txt".to_owned(), b"precious".into());
    assert!(folder.tree("out") == expected);

    folder.write("file", "");
    folder.refuses(
        1,
        "quantize model file --scheme fp8 --force",
        "file exists, and is not a folder",
    );
    folder.refuses(2, "quantize model a.safetensors --scheme fp8", "so OUT is a folder");
}

#[test]
fn old_weights_never_stay_beside_new_ones() {
    let folder = Folder::with_model();
    folder.save_model("single", json!({}), &[("layers.0.fc.weight", matrix(1, 32, 1.0))]);
    folder.run("quantize model out --scheme mxfp4");
    folder.run("quantize single out --scheme mxfp4 --force");
    let names: Vec<_> = folder.tree("out").into_keys().collect();
    assert_eq!(names, ["config.json", "model.safetensors", "tokenizer.json"]);

    let before = folder.tree("model");
    let words = format!("model/{INDEX} would stay and be loaded with the new files");
    folder.refuses(1, "quantize single model --scheme mxfp4 --force", &words);
    assert!(folder.tree("model") == before);
}

#[test]
fn a_model_that_fails_midway_leaves_the_old_one() {
    let folder = Folder::with_model();
    folder.run("quantize model out --scheme mxfp4");
    let before = folder.tree("out");
    for output in ["out", "new"] {
        let arguments = format!("quantize model {output} --scheme fp8 --force");
        let full = folder.after("ulimit -f 2", &arguments).output().unwrap();
        assert!(String::from_utf8_lossy(&full.stderr).contains("File too large"), "{full:?}");
    }
    folder.edit(&format!("model/{}", SHARDS[1]), |tensors| {
        tensors.get_mut("model.layers.0.mlp.up_proj.weight").unwrap().bytes.fill(0xff);
    });
    folder.refuses(1, "quantize model out --scheme fp8 --force", "holds NaN or Inf");
    assert!(folder.tree("out") == before && folder.names() == ["model", "out"]);
}

#[test]
fn after_a_signal_or_a_kill_nothing_looks_finished_and_a_rerun_works() {
    let folder = Folder::with_model();
    // A gigabyte of zeros that takes no room, and seconds to convert.
    let entry = json!({"dtype": "BF16", "shape": [1 << 17, 1 << 12], "data_offsets": [0, 1 << 30]});
    let header = headed(&json!({"layers.0.fc.weight": entry}).to_string(), &[]);
    folder.write("large/model.safetensors", &header);
    folder.write("large/config.json", "{}");
    let file = fs::File::options().write(true).open(folder.path("large/model.safetensors"));
    file.unwrap().set_len(header.len() as u64 + (1 << 30)).unwrap();

    for (signal, number, left) in [("TERM", 15, 0), ("KILL", 9, 1)] {
        let mut child =
            folder.command("quantize large out --scheme nvfp4 --threads 1").spawn().unwrap();
        let staged = loop {
            assert!(child.try_wait().unwrap().is_none(), "it ended first");
            let staged = folder.path(&folder.names()[0]).join("output");
            if staged.join("config.json").exists() {
                break staged;
            }
            std::thread::yield_now();
        };
        send("STOP", &child);
        folder.refuses(1, "quantize model out --scheme mxfp4", "another mxcast is writing it");
        folder.expect(1, &format!("inspect {}", staged.join("model.safetensors").display()));
        send(signal, &child);
        send("CONT", &child);
        assert_eq!(child.wait().unwrap().signal(), Some(number));
        assert!(folder.names().len() == 2 + left && !folder.path("out").exists());
    }
    folder.run("quantize model out --scheme mxfp4");
    assert_eq!(folder.names(), ["large", "model", "out"]);
}

#[test]
fn a_folders_parents_are_made() {
    let folder = Folder::with_model();
    folder.run("quantize model new/parent/out --scheme mxfp4");
    assert!(folder.path("new/parent/out/config.json").is_file());
}
