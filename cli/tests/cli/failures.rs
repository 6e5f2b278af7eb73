//! Bad input gives an error that names the file and the cause.

use std::fs;

use safetensors::Dtype;

use serde_json::json;

use crate::support::{Folder, INDEX, SHARDS, headed, matrix, tensor};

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
        "nvfp4_compressed_tensors does not support the scale rule even",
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
    let bytes_at = |a: [u64; 2], b: [u64; 2]| {
        let entry = |at: [u64; 2]| json!({"dtype": "U8", "shape": [at[1].abs_diff(at[0])], "data_offsets": at});
        headed(&json!({"a": entry(a), "b": entry(b)}).to_string(), &[0; 8])
    };
    let one = r#"{"dtype":"U8","shape":[],"data_offsets":[0,1]}"#;
    for (bytes, words) in [
        (&b""[..], "it has only 0 bytes"),
        (b"some other kind of file", "does not start with a header's length"),
        (b"version https://git-lfs.github.com/spec/v1\n", "it is a Git LFS pointer"),
        (b"PK\x03\x04\0\0\0\0\0\0archive/data.pkl", "it is a PyTorch pickle"),
        (b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19.", "it is a PyTorch pickle"),
        (b"GGUF\x03\0\0\0\x01\0\0\0\0\0\0\0", "it is cut short"),
        (&[&100_000_001_u64.to_le_bytes()[..], b"{}"].concat(), "the limit is 100 MB"),
        (&good[..20], "ends inside its header"),
        (&good[..good.len() - 1], "its tensors take 1024 bytes, and 1023 are there"),
        (&[&good[..], b"xyz"].concat(), "3 bytes after its last tensor"),
        (&headed("{]", &[]), "header is malformed"),
        (&bytes_at([0, 5], [4, 8]), "the offsets of tensors a and b overlap"),
        (&bytes_at([0, 3], [4, 8]), "the offsets of tensor b leave a gap"),
        (&bytes_at([0, 4], [8, 4]), "tensor b has the offsets 8 to 4"),
        (&bytes_at([0, 4], [4, 1 << 50]), "take 1125899906842624 bytes, and 8 are there"),
        (
            &headed(&format!(r#"{{"a":{one},"a":{}}}"#, one.replace("0,1", "1,2")), &[0; 2]),
            "tensor a is there twice",
        ),
        (
            &headed(&format!(r#"{{"a":{}}}"#, one.replace("U8", "F4")), &[0]),
            "does not fill whole bytes",
        ),
        (
            &headed(
                r#"{"w":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}}"#,
                &[],
            ),
            "overflow",
        ),
    ] {
        folder.write("bad", bytes);
        folder.refuses(1, "quantize bad out --scheme mxfp4", words);
        folder.refuses(1, "inspect bad", "cannot read bad: ");
    }
    folder.refuses(1, "quantize absent out --scheme mxfp4", "cannot read absent: No such file");
}

#[test]
fn damaged_model() {
    let refuses = |damage: &dyn Fn(&Folder), words: &str| {
        let folder = Folder::with_model();
        damage(&folder);
        folder.refuses(1, "quantize model out --scheme mxfp4", words);
    };
    let [first, second] = SHARDS.map(|shard| format!("model/{shard}"));
    let (index, config) = (format!("model/{INDEX}"), "model/config.json");
    let remove = |folder: &Folder, name: &str| fs::remove_file(folder.path(name)).unwrap();
    let list = |folder: &Folder, shard: &str| {
        let mut listed = folder.parse(&index);
        listed["weight_map"]["extra"] = shard.into();
        folder.write(&index, listed.to_string());
    };
    refuses(&|folder| remove(folder, &second), &format!("the shard {second} is missing"));
    refuses(&|folder| remove(folder, &index), &format!("but {INDEX} is missing"));
    refuses(&|folder| remove(folder, config), "model/config.json is missing");
    refuses(&|folder| folder.write(config, "[1]"), "model/config.json: it is malformed");
    refuses(&|folder| folder.write(&index, "{"), &format!("{index}: it is malformed"));
    refuses(&|folder| list(folder, SHARDS[0]), &format!("tensor extra is missing from {first}"));
    for outside in ["../in", "/in", "a/../../in", ""] {
        let words = format!("{index}: its shard `{outside}` is outside the folder");
        refuses(&|folder| list(folder, outside), &words);
    }
    let cut = |folder: &Folder| folder.write(&second, &folder.bytes(&second)[..900]);
    refuses(&cut, &format!("cannot read {second}: it is cut short"));
    let repeat = |folder: &Folder| folder.write(&second, folder.bytes(&first));
    refuses(&repeat, &format!("is there twice: {first} already has one"));
    let link = |folder: &Folder| {
        std::os::unix::fs::symlink("gone", folder.path("model/vocab.json")).unwrap()
    };
    refuses(&link, "cannot read model/vocab.json");
}

#[test]
fn a_model_in_another_format() {
    for (name, words) in [
        ("pytorch_model.bin", "pytorch_model.bin is a PyTorch pickle"),
        ("q4.gguf", "q4.gguf is a GGUF file"),
        ("notes.txt", "model has no safetensors file"),
    ] {
        let folder = Folder::new();
        folder.write(&format!("model/{name}"), "");
        folder.refuses(1, "quantize model out --scheme mxfp4", words);
    }
}

#[test]
fn a_checkpoint_that_is_already_quantized() {
    let folder = Folder::with_model();
    folder.run("quantize model q --scheme mxfp4");
    folder.refuses(1, "quantize q out --scheme fp8", "already quantized: q/config.json has");
    let shard = format!("quantize q/{} out --scheme fp8", SHARDS[0]);
    folder.refuses(1, &shard, "name them with --include");
    folder.write("q/config.json", "{}");
    folder.refuses(1, "quantize q out --scheme fp8 --include *", "is mxfp4; pass --requantize");

    let gptq = [("a.qweight", tensor(Dtype::I32, &[1, 1], &[0])), ("a.scales", matrix(1, 8, 1.0))];
    folder.save("gptq", &gptq, &[]);
    folder.refuses(
        1,
        "quantize gptq out --scheme fp8",
        "gptq is already quantized: tensor a.qweight",
    );
    folder.refuses(1, "dequantize gptq out", "a.qweight of gptq is quantized in a way that");
}

#[test]
fn nan_or_inf_in_a_weight_stops_the_work() {
    let folder = Folder::new();
    for (dtype, bytes) in [
        (Dtype::F32, &f32::NAN.to_le_bytes()[..]),
        (Dtype::F16, &[0x00, 0xfc]),
        (Dtype::BF16, &[0x80, 0x7f]),
    ] {
        let mut bad = tensor(dtype, &[3, 64], &vec![0_u8; 192 * bytes.len()]);
        bad.bytes[191 * bytes.len()..].copy_from_slice(bytes);
        folder.save("in", &[("good", matrix(1, 1, 1.0)), ("w", bad)], &[]);
        for scheme in ["mxfp4", "nvfp4", "fp8"] {
            let command = format!("quantize in out --scheme {scheme}");
            folder.refuses(1, &command, "tensor w of in holds NaN or Inf");
        }
        folder.run("quantize in without --force --scheme mxfp4 --exclude w");
    }
}

#[test]
fn metadata_that_does_not_fit_the_file() {
    let folder = Folder::new();
    let parts = [
        ("w_packed", tensor(Dtype::U8, &[1, 16], &[0_u8; 16])),
        ("w_scale", tensor(Dtype::U8, &[1, 1], &[0_u8])),
    ];
    for (version, name, scheme, shape, words) in [
        ("3", "w", "mxfp4", "[1,32]", "format version 3, and this mxcast reads versions 1 and 2"),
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
