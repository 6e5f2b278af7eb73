//! What a model's config adds to its tensors' names and shapes, which alone can fit two schemes.

use mxcast::Scheme;
use serde_json::Value;

use crate::FloatType;
use crate::config::{Config, EARLIER_QUANTIZATION};
use crate::form::Convention;
use crate::read::{CONFIG, Folder};

/// The bits of an element, and how many rows and columns share a scale.
type Granularity = (u32, (Option<usize>, Option<usize>));

pub struct Declared {
    /// The type that other tools' tensors decode to.
    pub original: FloatType,
    /// The tool that the config names, where several use the same names for tensors.
    pub tool: Option<Convention>,
    /// Why decoding the weights would not give back the plain model, if the config says so.
    pub unknown: Option<String>,
    pub is_model: bool,
    pub is_quantized: bool,
    pub quantizes_cache: bool,
    /// Whether it has another tool's scales for activations or the cache, though mxcast may have saved it.
    pub has_foreign_scales: bool,
    granularities: Option<Vec<Granularity>>,
}

impl Declared {
    pub fn of(folder: Option<&Folder>) -> Self {
        let config = folder.and_then(|folder| folder.config.as_ref());
        let quantization = config.and_then(Config::quantization);
        let tool =
            quantization.and_then(|quantization| match quantization["quant_method"].as_str()? {
                "modelopt" => Some(Convention::ModelOpt),
                "quark" => Some(Convention::Quark),
                _ => None,
            });
        let unknown = folder.zip(quantization.and_then(unknown));
        let has_foreign_scales = quantization.is_some_and(|settings| {
            let mut groups = settings["config_groups"].as_object().into_iter().flatten();
            !settings["kv_cache_scheme"].is_null()
                || !settings[EARLIER_QUANTIZATION].is_null()
                || groups.any(|(_, group)| group["input_activations"]["dynamic"] == false)
        });
        Self {
            has_foreign_scales,
            original: config.and_then(Config::dtype).unwrap_or(FloatType::Bf16),
            tool,
            unknown: unknown
                .map(|(folder, what)| format!("{} has {what}", folder.path.join(CONFIG).display())),
            is_model: folder.is_some(),
            is_quantized: quantization.is_some(),
            quantizes_cache: tool.is_some()
                || folder.is_some_and(|folder| folder.has_modelopt_config)
                || quantization.is_some_and(|settings| {
                    ["kv_cache_scheme", EARLIER_QUANTIZATION]
                        .iter()
                        .any(|key| !settings[key].is_null())
                }),
            granularities: quantization.and_then(granularities),
        }
    }

    /// Whether the config allows this scheme, with `rows` sharing a scale.
    pub fn admits(&self, scheme: Scheme, rows: Option<usize>) -> bool {
        let granularity = (scheme.element_bits(), (rows, scheme.block_shape().1));
        self.granularities.as_ref().is_none_or(|declared| declared.contains(&granularity))
    }
}

fn weight_settings(quantization: &Value) -> impl Iterator<Item = &Value> {
    let groups = quantization["config_groups"].as_object().into_iter().flatten();
    groups.map(|(_, group)| &group["weights"]).filter(|weights| weights.is_object())
}

fn granularities(quantization: &Value) -> Option<Vec<Granularity>> {
    let size = |value: &Value| value.as_u64().map(|size| size as usize);
    let tile = |value: &Value| (size(&value[0]), size(&value[1]));
    if quantization["weight_block_size"].is_array() {
        // It speaks for the FP8 weights alone. DeepSeek V4 has MXFP4 experts beside them.
        let mxfp4 = (4, Scheme::Mxfp4.block_shape());
        return Some(vec![(8, tile(&quantization["weight_block_size"])), mxfp4]);
    }
    let declared = weight_settings(quantization).map(|weights| {
        let block = match weights["strategy"].as_str()? {
            "tensor" => (None, None),
            "channel" => (Some(1), None),
            "block" => tile(&weights["block_structure"]),
            _ => (Some(1), size(&weights["group_size"])),
        };
        Some((weights["num_bits"].as_u64()?.try_into().ok()?, block))
    });
    declared.collect::<Option<Vec<_>>>().filter(|declared| !declared.is_empty())
}

fn unknown(quantization: &Value) -> Option<String> {
    const METHODS: [&str; 8] = [
        "compressed-tensors",
        "modelopt",
        "mxfp4",
        "mxfp8",
        "fp8",
        "fbgemm_fp8",
        "quark",
        // Saved from Python by an earlier release, with a record in its files.
        "mxcast",
    ];
    let is_mlx = quantization["quant_method"].is_null() && quantization["bits"].is_number();
    let mlx_mode = quantization["mode"].as_str().unwrap_or("affine");
    let transforms = quantization["transform_config"].as_object();
    let what = match quantization["quant_method"].as_str() {
        Some(method) if !METHODS.contains(&method) => format!("the quant_method `{method}`"),
        _ if is_mlx && !["mxfp4", "mxfp8"].contains(&mlx_mode) => {
            format!("MLX's mode `{mlx_mode}`")
        }
        _ if transforms.is_some_and(|transforms| !transforms.is_empty()) => {
            return Some(
                "a transform_config: its weights are rotated, which mxcast cannot undo".into(),
            );
        }
        _ if weight_settings(quantization).any(|weights| weights["type"] == "int") => {
            "integer weights".to_owned()
        }
        _ => return None,
    };
    Some(format!("{what}, which mxcast cannot decode"))
}
