//! The `quantization_config` of a model's config: that of compressed-tensors, which mxcast writes, and
//! what it needs from other tools'.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Result, bail, ensure};
use mxcast::Scheme;
use serde_json::{Value, json};

use super::layers::TIED_HEADS;
use super::{CONFIG, Config, Folder, MODELOPT_CONFIG};
use crate::checkpoint::Tensor;

/// How compressed-tensors describes a scheme.
pub struct Description {
    format: &'static str,
    weights: Value,
}

impl Description {
    pub const SCHEMES: &str =
        "mxfp4, mxfp6_e2m3, mxfp8_e4m3, nvfp4, fp8_tensor, fp8_row and fp8_128x128";

    pub fn of(scheme: Scheme) -> Option<Self> {
        let mx = json!({"strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"});
        let (format, mut weights) = match scheme {
            Scheme::Mxfp4 => ("mxfp4-pack-quantized", mx),
            Scheme::Mxfp6E2m3 => ("mxfp6-pack-quantized", mx),
            Scheme::Mxfp8E4m3 => ("mxfp8-quantized", mx),
            Scheme::Nvfp4CompressedTensors => (
                "nvfp4-pack-quantized",
                json!({"strategy": "tensor_group", "group_size": 16, "scale_dtype": "torch.float8_e4m3fn"}),
            ),
            Scheme::Fp8Tensor => ("float-quantized", json!({"strategy": "tensor"})),
            Scheme::Fp8Row => ("float-quantized", json!({"strategy": "channel"})),
            Scheme::Fp8Tile128x128 => {
                ("float-quantized", json!({"strategy": "block", "block_structure": [128, 128]}))
            }
            _ => return None,
        };
        weights["type"] = "float".into();
        weights["num_bits"] = scheme.element_bits().into();
        weights["symmetric"] = true.into();
        weights["dynamic"] = false.into();
        Some(Self { format, weights })
    }

    /// The config of a model with these tensors. Only weights are quantized, so it needs no calibration.
    pub fn config(&self, tensors: &BTreeMap<String, Tensor>) -> Value {
        let Self { format, weights } = self;
        json!({
            "quant_method": "compressed-tensors",
            "format": format,
            "quantization_status": "compressed",
            "config_groups": {"group_0": {"targets": ["Linear"], "format": format, "weights": weights}},
            "ignore": ignore(tensors),
        })
    }
}

/// A dotted name's endings, shortest first.
fn endings(module: &str) -> impl Iterator<Item = &str> {
    module.rmatch_indices('.').map(|(dot, _)| &module[dot + 1..]).chain([module])
}

/// The modules that are not quantized. Loaders rename modules, and add tied heads, so the names are
/// followed by a pattern: the shortest ending of each kept matrix that no quantized one has.
fn ignore(tensors: &BTreeMap<String, Tensor>) -> Vec<String> {
    let modules =
        tensors.iter().filter_map(|(name, tensor)| Some((name.strip_suffix(".weight")?, tensor)));
    let (quantized, kept): (Vec<_>, Vec<_>) =
        modules.partition(|(_, tensor)| tensor.form.scheme().is_some());
    let taken: HashSet<_> = quantized.iter().flat_map(|(module, _)| endings(module)).collect();
    let matrices = kept.iter().filter(|(_, tensor)| tensor.shape.len() == 2);
    let distinct: BTreeSet<_> = matrices
        .map(|(module, _)| *module)
        .chain(TIED_HEADS)
        .filter_map(|module| endings(module).find(|ending| !taken.contains(ending)))
        .collect();
    let escape = |character: char| match character {
        '_' => "_".to_owned(),
        _ if character.is_ascii_punctuation() => format!("\\{character}"),
        _ => character.to_string(),
    };
    let distinct: Vec<String> =
        distinct.into_iter().map(|ending| ending.chars().map(escape).collect()).collect();
    let names: BTreeSet<_> = kept.iter().map(|(module, _)| *module).chain(["lm_head"]).collect();
    let pattern = format!(r"re:(.*\.)?({})$", distinct.join("|"));
    names.into_iter().map(str::to_owned).chain([pattern]).collect()
}

/// The bits of an element, and how many rows and columns share a scale.
pub type Granularity = (u32, (Option<usize>, Option<usize>));

fn weight_settings(quantization: &Value) -> impl Iterator<Item = &Value> {
    let groups = quantization["config_groups"].as_object().into_iter().flatten();
    groups.map(|(_, group)| &group["weights"]).filter(|weights| weights.is_object())
}

/// The granularities that a config allows its weights, if it says.
pub fn declared_granularities(config: &Config) -> Option<Vec<Granularity>> {
    let quantization = config.quantization()?;
    let size = |value: &Value| value.as_u64().map(|size| size as usize);
    let tile = |value: &Value| (size(&value[0]), size(&value[1]));
    if quantization["weight_block_size"].is_array() {
        return Some(vec![(8, tile(&quantization["weight_block_size"]))]);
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

/// Fails if the config says that decoding the weights would not give back the plain model.
pub fn check_decodable(folder: &Folder) -> Result<()> {
    let Some(quantization) = folder.config.as_ref().and_then(Config::quantization) else {
        return Ok(());
    };
    let path = folder.path.join(CONFIG);
    let path = path.display();
    match quantization["quant_method"].as_str() {
        None | Some("compressed-tensors" | "modelopt" | "mxfp4" | "mxfp8" | "fp8") => {}
        Some(method) => bail!("{path} has the quant_method `{method}`, which mxcast cannot decode"),
    }
    ensure!(
        quantization["transform_config"].as_object().is_none_or(|transforms| transforms.is_empty()),
        "{path} has a transform_config: its weights are rotated, which mxcast cannot undo"
    );
    ensure!(
        weight_settings(quantization).all(|weights| weights["type"] != "int"),
        "{path} has integer weights, which mxcast cannot decode"
    );
    Ok(())
}

/// Whether a tensor only serves to quantize activations or the KV cache, which a plain model does not.
pub fn is_activation_scale(name: &str, folder: Option<&Folder>) -> bool {
    let quantizes_cache = |folder: &Folder| {
        let quantization = folder.config.as_ref().and_then(Config::quantization);
        quantization.is_some_and(|quantization| !quantization["kv_cache_scheme"].is_null())
            || folder.path.join(MODELOPT_CONFIG).exists()
    };
    match name.rsplit('.').next().unwrap_or(name) {
        "input_scale" | "input_global_scale" | "input_zero_point" | "activation_scale"
        | "output_scale" | "output_zero_point" => true,
        "q_scale" | "k_scale" | "v_scale" | "kv_scale" | "k_zero_point" | "v_zero_point" => {
            folder.is_some_and(quantizes_cache)
        }
        _ => false,
    }
}
