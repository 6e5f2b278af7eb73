//! `mxcast inspect`, and how names are shown.

use safetensors::Dtype;
use serde_json::json;

use crate::support::{Folder, matrix, tensor};

#[test]
fn tensors_are_listed_as_a_user_thinks_of_them() {
    let folder = Folder::new();
    folder.save(
        "in",
        &[("w", matrix(4, 64, 1.0)), ("step", tensor(Dtype::I64, &[], &[7_i64]))],
        &[],
    );
    folder.run("quantize in q --scheme mxfp4 --scale-rule even");
    let bytes = folder.bytes("q").len();
    assert_eq!(
        folder.run("inspect q"),
        format!(
            "tensor  shape    size   format\n\
             step    []       8 B    i64\n\
             w       [4, 64]  136 B  mxfp4 (even, from f32)\n\
             \n\
             i64: 1 tensor, 1 element, 8 B, 64.00 bits an element\n\
             mxfp4: 1 tensor, 256 elements, 136 B, 4.25 bits an element\n\
             {bytes} B in 1 file\n"
        )
    );
    assert_eq!(
        folder.json("inspect q --include w"),
        json!({
            "tensors": [{
                "name": "w", "shape": [4, 64], "format": "mxfp4", "bytes": 136, "file": "q",
                "convention": "mxcast", "scale_rule": "even", "decodes_to": "f32",
            }],
            "totals": {"mxfp4": {"tensors": 1, "elements": 256, "bytes": 136}},
            "files": {"q": bytes},
        })
    );
}

#[test]
fn names_stay_plain_text_on_the_terminal() {
    let (folder, odd) = (Folder::new(), "é\x1b[2J\u{9b}\u{202e}\r\x7f");
    let names = [odd.to_owned(), format!("{odd}.kept"), odd.repeat(9000)];
    let nan = tensor(Dtype::F32, &[1, 2], &[f32::NAN, 1.0]);
    let kept = tensor(Dtype::F32, &[], &[1.0_f32]);
    folder.save("in", &[(&names[0], nan), (&names[1], kept), (&names[2], matrix(1, 9, 1.0))], &[]);
    for (status, command) in [
        (1, "quantize in q --scheme mxfp4"),
        (0, "quantize in q --scheme mxfp4 --dry-run"),
        (0, "quantize in q --scheme mxfp4 --allow-non-finite"),
        (0, "inspect q"),
        (0, "inspect q --json"),
        (0, "compare in q"),
    ] {
        let (stdout, stderr) = folder.expect(status, command);
        let shown = stdout + &stderr;
        assert!(shown.contains(r"é\u"), "{command}");
        assert!(!shown.contains(['\x1b', '\u{9b}', '\u{202e}', '\r', '\x7f']), "{command}");
    }
    assert_eq!(folder.json("inspect q")["tensors"][0]["name"], odd);
}
