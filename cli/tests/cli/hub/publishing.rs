//! What an output says of the model that it was made from.

use std::fs;

use serde_json::json;

use super::server::COMMIT;
use super::{downloaded, with_hub};

const BASE: &str = "base_model: owner/name\nbase_model_relation: quantized\n";

#[test]
fn the_config_records_the_source_and_the_options_and_no_path() {
    let (folder, _hub) = with_hub();
    folder.run("quantize owner/name out --scheme nvfp4 --scale-rule amax --exclude *o_proj*");
    let record =
        |name| folder.parse(&format!("{name}/config.json"))["quantization_config"]["mxcast"].take();
    let options = json!({
        "activations": "auto", "exclude": ["*o_proj*"], "scale_rules": {"nvfp4_compressed_tensors": "amax"},
    });
    let version = env!("CARGO_PKG_VERSION");
    assert_eq!(
        record("out"),
        json!({"version": version, "source": "owner/name", "revision": COMMIT, "options": options})
    );
    let here = folder.path("").display().to_string();
    assert!(
        folder.tree("out").values().all(|bytes| !String::from_utf8_lossy(bytes).contains(&here))
    );

    folder.run("quantize out again --scheme mxfp4 --requantize");
    assert_eq!(record("again")["revision"], COMMIT);
    assert_eq!(folder.bytes("again/README.md"), folder.bytes("out/README.md"));
    folder.run("quantize model unnamed --scheme mxfp4");
    assert!(record("unnamed").get("source").is_none());
    assert_eq!(folder.bytes("unnamed/README.md"), folder.bytes("model/README.md"));
}

#[test]
fn the_card_names_its_base_and_keeps_all_else() {
    let (folder, _hub) = with_hub();
    let card = format!("{}/README.md", downloaded());
    let convert = || {
        folder.run(&format!("quantize {} out --scheme mxfp4 --force", downloaded()));
        String::from_utf8(folder.bytes("out/README.md")).unwrap()
    };
    let (tags, body) =
        ("tags: # of ours\n- base_model: x\n", "\n# Title\n\n---\nbase_model: text\n");
    for (old, settings, rest) in [
        (format!("---\n{tags}---\n{body}"), tags, body),
        (format!("\u{feff}---\n{tags}---\n{body}").replace('\n', "\r\n"), tags, body),
        (format!("---\nbase_model:\n- a/b\n\n- c/d\n{tags}--- \n{body}"), tags, body),
        (
            format!("---\n{tags}\"base_model\": [\n  a/b\n]\nbase_model_relation: merge\n---"),
            tags,
            "",
        ),
        (format!("---\n{tags}...\n---\n{body}"), tags, body),
        (body.to_owned(), "", body),
        ("---\nunclosed".to_owned(), "", "---\nunclosed"),
    ] {
        folder.write(&card, &old);
        assert_eq!(convert(), format!("---\n{settings}{BASE}---\n{rest}"), "{old:?}");
    }
    folder.write(&card, "---\n  base_model:\n  - a/b\n  license: mit\n---\n");
    let indented = "  license: mit\n  base_model: owner/name\n  base_model_relation: quantized\n";
    assert_eq!(convert(), format!("---\n{indented}---\n"));
    fs::remove_file(folder.path(&card)).unwrap();
    let new = convert();
    assert!(new.starts_with(&format!("---\n{BASE}---\n[owner/name]")));
    folder.write("secret", "not the model's");
    std::os::unix::fs::symlink(folder.path("secret"), folder.path(&card)).unwrap();
    assert_eq!(convert(), new);
}
