//! `--calibration`, `--activations static` and `--bits`, with statistics that are written by hand.

use std::collections::BTreeMap;

use mxcast::{Matrix, Recipe, ScaleRule, Scheme, reference};
use safetensors::Dtype;
use serde_json::{Value, json};

use crate::support::{Folder, Tensor, matrix, tensor};

pub const ROWS: usize = 64;
pub const COLS: usize = 128;
pub const QUANTIZE: &str = "quantize model out --force --scheme nvfp4 --calibration statistics";
pub const DENSE: [&str; 5] = [
    "self_attn.q_proj",
    "self_attn.k_proj",
    "self_attn.v_proj",
    "self_attn.o_proj",
    "mlp.down_proj",
];

pub fn weight(module: &str) -> String {
    format!("model.layers.0.{module}.weight")
}

pub fn floats(tensor: &Tensor) -> Vec<f32> {
    bytemuck::pod_collect_to_vec(&tensor.bytes)
}

pub fn importance(shift: usize) -> Vec<f32> {
    (0..COLS).map(|col| (((col + shift) % 7) as f32).powi(3)).collect()
}

/// A model, and its statistics as docs/calibration.md lays them out.
pub struct Case {
    pub folder: Folder,
    pub statistics: BTreeMap<String, Tensor>,
}

impl Case {
    /// The weight at each place has that shift of importance, and 1 more as its largest activation.
    pub fn new(model_type: &str, modules: &[&str]) -> Self {
        let (folder, mut statistics) = (Folder::new(), BTreeMap::new());
        let (names, values) =
            (modules.iter().map(|module| weight(module)), matrix(ROWS, COLS, 1.0));
        let names: Vec<_> = names.collect();
        let mean =
            floats(&values).iter().map(|value| value.abs()).sum::<f32>() / (ROWS * COLS) as f32;
        for (place, name) in names.iter().enumerate() {
            for (what, tensor) in [
                ("importance", tensor(Dtype::F32, &[COLS], &importance(place))),
                ("input_amax", tensor(Dtype::F32, &[], &[1.0 + place as f32])),
                ("sensitivity", tensor(Dtype::F32, &[ROWS], &[1_f32; ROWS])),
                ("tokens", tensor(Dtype::I64, &[], &[10_i64])),
                ("fingerprint", tensor(Dtype::F32, &[1], &[mean])),
            ] {
                statistics.insert(format!("{name}.{what}"), tensor);
            }
        }
        let tensors: Vec<_> = names.iter().map(|name| (&**name, values.clone())).collect();
        folder.save_model("model", json!({"model_type": model_type}), &tensors);
        let case = Self { folder, statistics };
        case.save("1");
        case
    }

    pub fn save(&self, version: &str) {
        let tensors: Vec<_> =
            self.statistics.iter().map(|(name, t)| (&**name, t.clone())).collect();
        let bytes = Vec::from_iter(tensors.iter().flat_map(|(_, tensor)| tensor.bytes.clone()));
        let checksum = format!("{:08x}", crc32fast::hash(&bytes));
        self.folder.save(
            "statistics",
            &tensors,
            &[("mxcast.calibration", version), ("mxcast.crc32", &checksum)],
        );
    }

    pub fn set(&mut self, module: &str, what: &str, tensor: Tensor) {
        self.statistics.insert(format!("{}.{what}", weight(module)), tensor);
        self.save("1");
    }

    fn set_sensitivity(&mut self, module: &str, value: f32) {
        self.set(module, "sensitivity", tensor(Dtype::F32, &[ROWS], &[value; ROWS]));
    }

    #[track_caller]
    pub fn check_search(&self, module: &str, scheme: Scheme, importance: Option<&[f32]>) {
        let values = floats(&matrix(ROWS, COLS, 1.0));
        let plain = Matrix::new(&values, ROWS, COLS).unwrap();
        let matrix = importance.map_or(plain, |each| plain.importance(each).unwrap());
        let recipe = Recipe::new(scheme).scale_rule(ScaleRule::Search);
        let expected = reference::quantize(&recipe, matrix).unwrap();
        let (found, name) = (self.folder.load("out/model.safetensors"), weight(module));
        assert_eq!(&found[&format!("{name}_packed")].bytes, expected.codes());
        assert_eq!(&found[&format!("{name}_scale")].bytes, expected.scales());
    }
}

fn experts() -> Vec<String> {
    let of_expert =
        |expert| ["gate", "up", "down"].map(|name| format!("mlp.experts.{expert}.{name}_proj"));
    (0..2).flat_map(of_expert).collect()
}

fn mixture() -> Case {
    let experts = experts();
    let modules: Vec<_> = experts.iter().map(|name| &**name).chain(["self_attn.o_proj"]).collect();
    Case::new("qwen3_moe", &modules)
}

#[test]
fn each_layers_search_is_weighted_by_its_own_importance() {
    let case = Case::new("llama", &DENSE);
    for scheme in [Scheme::Nvfp4CompressedTensors, Scheme::Mxfp4] {
        case.folder.run(&QUANTIZE.replace("nvfp4", scheme.name()));
        for (place, module) in DENSE.into_iter().enumerate() {
            case.check_search(module, scheme, Some(&importance(place)));
        }
    }
}

#[test]
fn what_saw_no_token_or_has_no_statistics_gets_the_plain_search() {
    let (mut case, names) = (mixture(), experts());
    case.statistics.retain(|name, _| !name.contains("o_proj"));
    case.set(&names[5], "tokens", tensor(Dtype::I64, &[], &[0_i64]));
    let (_, warnings) = case.folder.expect(0, QUANTIZE);
    assert!(warnings.contains("1 of the matrices saw no token"), "{warnings}");
    assert!(warnings.contains("has no statistics for 1 tensor"), "{warnings}");
    case.check_search(&names[2], Scheme::Nvfp4CompressedTensors, Some(&importance(2)));
    case.check_search(&names[5], Scheme::Nvfp4CompressedTensors, None);
    case.check_search("self_attn.o_proj", Scheme::Nvfp4CompressedTensors, None);
}

#[test]
fn the_report_ranks_layers_by_their_effect() {
    let mut case = Case::new("llama", &DENSE[3..]);
    case.set(DENSE[4], "importance", tensor(Dtype::F32, &[COLS], &importance(0)));
    case.set_sensitivity(DENSE[4], 3.0);
    let effects = &case.folder.json(QUANTIZE)["effects"];
    for (row, module, share) in [(&effects[0], DENSE[4], 0.75), (&effects[1], DENSE[3], 0.25)] {
        assert_eq!(row["name"], weight(module));
        assert!((row["share"].as_f64().unwrap() - share).abs() < 1e-9, "{effects}");
    }
    assert!(case.folder.run(QUANTIZE).contains(&format!("75.0%  {}", weight(DENSE[4]))));
}

#[test]
fn static_activations_share_a_scale_where_engines_need_one() {
    let names = experts();
    let of_experts = names.iter().map(|name| &**name).zip([5.0, 5.0, 6.0, 5.0, 5.0, 6.0]);
    for (case, largest) in [
        (Case::new("llama", &DENSE), DENSE.into_iter().zip([3.0, 3.0, 3.0, 4.0, 5.0]).collect()),
        (mixture(), Vec::from_iter(of_experts)),
    ] {
        case.folder.run(&format!("{QUANTIZE} --activations static"));
        let found = case.folder.load("out/model.safetensors");
        for (module, largest) in largest {
            let scale = floats(&found[&format!("model.layers.0.{module}.input_global_scale")]);
            assert!((scale[0] * largest / (448.0 * 6.0) - 1.0).abs() < 1e-6, "{module}: {scale:?}");
        }
        let config = case.folder.parse("out/config.json");
        let inputs =
            &config["quantization_config"]["config_groups"]["group_0"]["input_activations"];
        assert_eq!([&inputs["dynamic"], &inputs["num_bits"]], [&json!("local"), &json!(4)]);
        case.folder.run("dequantize out back");
        let names = |folder| Vec::from_iter(case.folder.load(folder).into_keys());
        assert_eq!(names("back/model.safetensors"), names("model/model.safetensors"));
    }
}

fn moved(report: &Value) -> Vec<&str> {
    report["other_schemes"].as_object().map_or(vec![], |all| all.keys().map(|key| &**key).collect())
}

#[test]
fn a_budget_moves_whole_groups_and_prints_flags_that_repeat_it() {
    let mut case = Case::new("llama", &DENSE);
    case.set_sensitivity("self_attn.k_proj", 100.0);
    case.set_sensitivity("mlp.down_proj", 10.0);
    let sorted = |places: &[usize]| {
        let mut names: Vec<_> = places.iter().map(|&place| weight(DENSE[place])).collect();
        names.sort();
        names
    };
    // NVFP4 takes 4.5 bits, and moving one of the five layers adds 0.75.
    for (bits, places) in [(5.0, &[][..]), (5.5, &[4]), (7.0, &[0, 1, 2]), (7.6, &[0, 1, 2, 4])] {
        let report = case.folder.json(&format!("{QUANTIZE} --bits {bits}"));
        assert_eq!(moved(&report), sorted(places));
        let stored = case.folder.load("out/model.safetensors");
        let bytes: usize = stored.values().map(|tensor| tensor.bytes.len()).sum();
        let spent = 8.0 * bytes as f64 / (5 * ROWS * COLS) as f64;
        assert!(spent <= bits && report["bits_per_weight"] == spent, "{spent}");

        // The config records how the layers were chosen, so only that may differ.
        let output = || {
            let mut config = case.folder.parse("out/config.json");
            let options = config["quantization_config"]["mxcast"]["options"].take();
            ((case.folder.bytes("out/model.safetensors"), config), options)
        };
        let ((files, options), text) = (output(), format!("{QUANTIZE} --bits {bits}"));
        assert_eq!(options["bits"], bits);
        let text = case.folder.run(&text).replace(['\'', '\\'], "");
        let flags: String = text.lines().filter(|line| line.starts_with("  --")).collect();
        case.folder.run(&format!("{QUANTIZE} {flags}"));
        assert!(output().0 == files, "{flags}");
    }
    case.folder.refuses(2, &format!("{QUANTIZE} --bits 4.4"), "is too small");

    let mut case = mixture();
    case.set_sensitivity(&experts()[2], 100.0);
    let report = case.folder.json(&format!("{QUANTIZE} --bits 7"));
    assert_eq!(moved(&report), [weight("self_attn.o_proj")]);
    assert_eq!(moved(&case.folder.json(&format!("{QUANTIZE} --bits 7.8"))).len(), 6);
}

#[test]
fn other_statistics_are_refused() {
    let of = |len, value: f32| tensor(Dtype::F32, &[len], &vec![value; len]);
    for (what, changed, words) in [
        ("fingerprint", of(1, 9.0), "the statistics of another model"),
        ("importance", of(64, 1.0), "it has 64 inputs"),
        ("sensitivity", of(3, 1.0), "it has 3 outputs"),
        ("importance", of(COLS, -1.0), "must be finite and not negative"),
        ("importance", of(COLS, f32::NAN), "must be finite and not negative"),
        ("tokens", of(1, 1.0), "not I64"),
    ] {
        let mut case = Case::new("llama", &DENSE);
        case.set(DENSE[3], what, changed);
        case.folder.refuses(1, QUANTIZE, words);
    }

    let case = Case::new("llama", &DENSE);
    case.folder.write("experts", Case::new("llama", &["mlp.up_proj"]).folder.bytes("statistics"));
    case.folder.copy_fixture("gguf/imatrix.gguf", "imatrix");
    let start = "quantize model out --scheme nvfp4";
    for (status, flags, words) in [
        (1, "--calibration experts", "the statistics of another model"),
        (1, "--calibration model/model.safetensors", "it is no calibration file"),
        (1, "--calibration model/config.json", "it is no imatrix, nor a calibration file"),
        (1, "--calibration missing", "cannot read missing"),
        (2, "--calibration imatrix --activations static", "an imatrix lacks"),
        (2, "--activations static", "--calibration"),
        (2, "--bits 5", "--calibration"),
        (2, "--calibration statistics --bits nan", "expected a positive number"),
    ] {
        case.folder.refuses(status, &format!("{start} {flags}"), words);
    }
    case.save("3");
    case.folder.refuses(1, QUANTIZE, "it has calibration version 3");
    case.folder.save("statistics", &[], &[("mxcast.calibration", "2"), ("mxcast.crc32", "1")]);
    case.folder.refuses(1, QUANTIZE, "it is damaged");
}

#[test]
fn an_imatrix_serves_a_models_folder_too() {
    let case = Case::new("llama", &DENSE);
    case.folder.copy_fixture("gguf/imatrix.gguf", "statistics");
    case.folder.run(QUANTIZE);
    let sums: Vec<_> = (0..COLS).map(|col| (1.0 + (col % 16) as f32).powi(4)).collect();
    case.check_search(DENSE[0], Scheme::Nvfp4CompressedTensors, Some(&sums));

    // A block is the model's even if none of its layers has a name that llama.cpp's is known for.
    let case = Case::new("llama", &["feed_forward.w1"]);
    case.folder.copy_fixture("gguf/imatrix.gguf", "statistics");
    case.folder.refuses(1, QUANTIZE, "it has none for");
}

#[test]
fn a_stack_in_gguf_takes_the_statistics_of_whichever_experts_have_any() {
    let mut case = Case::new("qwen3_moe", &["mlp.experts.1.up_proj"]);
    case.statistics.retain(|name, _| !name.ends_with("sensitivity"));
    case.set("mlp.experts.1.up_proj", "importance", tensor(Dtype::F32, &[64], &[1_f32; 64]));
    case.folder.copy_fixture("gguf/plain.gguf", "in.gguf");
    let command = "quantize in.gguf out.gguf --scheme nvfp4 --calibration statistics";
    let (_, warnings) = case.folder.expect(0, command);
    assert!(warnings.contains("2 of the matrices saw no token"), "{warnings}");
}
