//! Q8_0 in GGUF files. llama.cpp's own package wrote and decoded the fixtures.

use serde_json::json;

use crate::gguf::{fixtures, holds};
use crate::gguf_files::{imatrix, model, normal};
use crate::support::Folder;

const QUERY: &str = "blk.0.attn_q.weight";

#[test]
fn its_bytes_and_values_are_ggmls() {
    let folder = fixtures();
    let report =
        folder.json("quantize plain.gguf out.gguf --scheme keep --scheme-for *attn_q*=q8_0");
    assert_eq!(report["other_schemes"], json!({QUERY: "q8_0"}));
    // The fixture ends with the tensor's 20 blocks, and padding to 32 bytes.
    let theirs = folder.bytes("q8_0.gguf");
    assert!(holds(&folder.bytes("out.gguf"), &theirs[theirs.len() - 704..][..20 * 34]));

    folder.run("dequantize q8_0.gguf back.gguf --dtype f32");
    assert!(holds(&folder.bytes("back.gguf"), &folder.load("q8_0.right.safetensors")[QUERY].bytes));
    folder.refuses(1, "quantize q8_0.gguf again.gguf --scheme nvfp4", "pass --requantize");
    assert_eq!(
        folder.json("quantize q8_0.gguf again.gguf --scheme nvfp4 --requantize")["quantized"],
        json!([QUERY])
    );
}

#[test]
fn the_embedding_and_the_head_get_it_unless_another_choice_is_made() {
    let (folder, command) = (fixtures(), "quantize plain.gguf out.gguf --force --scheme nvfp4");
    let both = json!({"output.weight": "q8_0", "token_embd.weight": "q8_0"});
    assert_eq!(folder.json(command)["other_schemes"], both);
    assert!(folder.run(command).contains("In q8_0: output.weight"));
    let report = folder.json(&format!("{command} --exclude token* --scheme-for output*=mxfp4"));
    assert_eq!(report["other_schemes"], json!({"output.weight": "mxfp4"}));
    let report =
        folder.json(&format!("{command} --scheme-for *norm*=q8_0 --scheme-for *gate_inp*=q8_0"));
    assert_eq!(report["other_schemes"], both);
    folder.refuses(
        2,
        "quantize plain.safetensors out --scheme nvfp4 --scheme-for output*=q8_0",
        "only a GGUF file",
    );
}

#[test]
fn it_decodes_to_its_sources_type_and_refuses_what_it_cannot_hold() {
    let (folder, layer) = (Folder::new(), normal(QUERY, &[4, 64], 1.0));
    let with_table =
        |deviation| model(&[normal("token_embd.weight", &[4, 64], deviation), layer.clone()]);
    folder.write("in.gguf", with_table(1e5));
    folder.run("quantize in.gguf out.gguf --scheme nvfp4");
    folder.run("dequantize out.gguf back.gguf");
    assert!(folder.run("inspect back.gguf").contains("f32: 2 tensors"));
    for (deviation, words) in [(1e7, "too large for Q8_0"), (f32::NAN, "holds NaN or Inf")] {
        folder.write("in.gguf", with_table(deviation));
        folder.refuses(1, "quantize in.gguf refused.gguf --scheme nvfp4", words);
    }
}

#[test]
fn a_budget_moves_layers_to_it_and_does_not_count_the_embedding() {
    let (folder, names) = (Folder::new(), [QUERY, "blk.0.ffn_down.weight", "token_embd.weight"]);
    folder.write("in.gguf", model(&names.map(|name| normal(name, &[8, 64], 1.0))));
    folder.write(
        "imatrix",
        imatrix(&[(names[0], vec![1.0; 64], &[1.0]), (names[1], vec![9.0; 64], &[1.0])]),
    );
    let command = "quantize in.gguf out.gguf --force --scheme nvfp4 --calibration imatrix";
    for (bits, moved) in [(8.5, &[QUERY, names[1]][..]), (4.5, &[]), (6.5, &[names[1]])] {
        let report = folder.json(&format!("{command} --bits {bits}"));
        assert_eq!(
            report["scheme_for"],
            json!(Vec::from_iter(moved.iter().map(|name| format!("{name}=q8_0"))))
        );
        assert_eq!(report["bits_per_weight"], bits);
    }
    let chosen = folder.bytes("out.gguf");
    folder.run(&format!("{command} --scheme-for {}=q8_0", names[1]));
    assert!(folder.bytes("out.gguf") == chosen);
}
