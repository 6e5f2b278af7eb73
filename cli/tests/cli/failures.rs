//! A failure names its cause, and leaves nothing behind.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use safetensors::Dtype;

use crate::support::{Folder, tensor, wave};

#[test]
fn usage_errors_have_status_2() {
    let folder = Folder::with_matrix();
    folder.refuses(2, "quantize in out", "--scheme");
    folder.refuses(
        2,
        "quantize in out --scheme int3",
        "unknown scheme; expected one of mxfp8_e4m3,",
    );
    folder.refuses(2, "quantize in out --scheme mxfp4 --scale-rule best", "unknown scale rule");
    folder.refuses(2, "quantize in out --scheme mxfp4 --threads 0", "--threads");
    folder.refuses(
        2,
        "quantize in out --scheme mxfp4 --device cuda:x",
        "expected auto, cpu, cuda or cuda:N",
    );
    folder.refuses(2, "quantize in out --scheme mxfp4 --include [", "--include");
    folder.refuses(
        2,
        "quantize in out --scheme nvfp4 --scale-rule even",
        "nvfp4 does not support the scale rule even",
    );
    folder.refuses(2, "quantize in - --scheme mxfp4", "cannot go to standard output");
    folder.refuses(2, "dequantize in out --dtype f64", "f32, f16, bf16");
}

#[test]
fn nothing_to_do() {
    let folder = Folder::with_matrix();
    folder.refuses(1, "quantize in out --scheme mxfp4 --exclude *", "nothing to quantize");
    folder.refuses(1, "dequantize in out", "nothing to dequantize");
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
fn two_tensors_cannot_take_one_name() {
    let folder = Folder::new();
    folder.save(
        "in",
        &[
            ("w", tensor(Dtype::F32, &[1, 1], &[1.0_f32])),
            ("w_scale", tensor(Dtype::F32, &[], &[1.0_f32])),
        ],
        &[],
    );
    folder.refuses(1, "quantize in out --scheme mxfp4", "would both be stored as w_scale");
}

#[test]
fn damaged_input() {
    let folder = Folder::with_matrix();
    let good = folder.bytes("in");
    let headed = |json: &str| [&(json.len() as u64).to_le_bytes(), json.as_bytes()].concat();
    for (bytes, words) in [
        (&b""[..], "it has only 0 bytes"),
        (b"version https://git-lfs", "does not start with a header's length"),
        (&good[..20], "ends inside its header"),
        (&good[..good.len() - 1], "its tensors take 1024 bytes, and 1023 are there"),
        (&[&good[..], b"xyz"].concat(), "3 bytes after its last tensor"),
        (&headed("{]"), "header is malformed"),
        (
            &headed(
                r#"{"w":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}}"#,
            ),
            "overflow",
        ),
    ] {
        fs::write(folder.path("bad"), bytes).unwrap();
        folder.refuses(1, "quantize bad out --scheme mxfp4", words);
    }
    folder.refuses(1, "quantize absent out --scheme mxfp4", "cannot read absent: No such file");
    folder.refuses(1, "quantize . out --scheme mxfp4", "it is a folder");
}

#[test]
fn metadata_that_does_not_fit_the_file() {
    let folder = Folder::new();
    let parts = [
        ("w_packed", tensor(Dtype::U8, &[1, 16], &[0_u8; 16])),
        ("w_scale", tensor(Dtype::U8, &[1, 1], &[0_u8])),
    ];
    for (version, name, scheme, shape, words) in [
        ("2", "w", "mxfp4", "[1,32]", "format version 2, and this mxcast reads version 1"),
        ("1", "v", "mxfp4", "[1,32]", "tensor v_packed is missing"),
        ("1", "w", "mxfp3", "[1,32]", "tensor w is `mxfp3`: unknown scheme"),
        (
            "1",
            "w",
            "mxfp4",
            "[1,33]",
            "w_packed is U8 [1, 16], but the metadata calls for U8 [1, 32]",
        ),
        ("1", "w", "mxfp4", "[4294967296,4294967296,1]", "overflows"),
        ("1", "w", "mxfp4", "7", "mxcast.tensors is malformed"),
    ] {
        let entry = format!(
            r#"{{"{name}":{{"scheme":"{scheme}","scale_rule":"floor","shape":{shape},"dtype":"f32"}}}}"#
        );
        folder.save(
            "bad",
            &parts,
            &[("mxcast.format_version", version), ("mxcast.tensors", &entry)],
        );
        folder.refuses(1, "dequantize bad out", words);
    }
}

#[test]
fn a_write_that_fails_midway_leaves_the_old_file() {
    let folder = Folder::new();
    folder.save("in", &[("w", tensor(Dtype::F32, &[256, 256], &wave(1 << 16)))], &[]);
    fs::write(folder.path("out"), "old").unwrap();
    let script = r#"trap "" XFSZ; ulimit -f 8; exec "$0" quantize in out --scheme mxfp8 --force"#;
    let output = Command::new("sh")
        .args(["-c", script])
        .arg(Folder::binary())
        .current_dir(folder.path(""))
        .output()
        .unwrap();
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
    let mut command = Command::new("sh");
    command
        .args(["-c", r#"trap "" HUP; exec "$0" cast - out --from fp8 --to f32"#])
        .arg(Folder::binary());
    let mut child = command.current_dir(folder.path("")).stdin(Stdio::piped()).spawn().unwrap();
    // Once a write larger than the pipe has gone through, the output has been started.
    let mut pipe = child.stdin.take().unwrap();
    pipe.write_all(&vec![0; 4 << 20]).unwrap();
    assert_eq!(folder.names().len(), 1);
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -HUP {0}; kill -TERM {0}", child.id())])
            .status()
            .unwrap()
            .success()
    );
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
