//! The config of a model that was quantized in memory, where no choice is left to make.

use mxcast::Scheme;
use serde_json::Value;

use super::quantization_config::{declared_groups, for_mxcast_alone};
use super::{Activations, Choice, TensorRecipe};
use super::{Config, Engine, Kept, Model, Weight, check_describable};
use crate::config::EARLIER_QUANTIZATION;
use crate::error::{Result, ensure};
use crate::form::Stacking;
use crate::observer::{Observer, warning};

/// The member of a `quantization_config` that says what the model was made from.
pub const PROVENANCE: &str = "mxcast";
const ACTIVATIONS: [&str; 2] = ["input_activations", "output_activations"];

/// A tensor's name, its shape and any scheme.
pub type Listed<'a> = (&'a str, &'a [usize], Option<Scheme>);

pub struct Described {
    /// `None` if nothing is quantized.
    pub quantization: Option<Value>,
    /// How each tensor is to be stacked.
    pub stackings: Vec<Stacking>,
    /// The tensors that engines join, if any will load the model.
    pub fused: Vec<Vec<usize>>,
}

/// Describes tensors that are in the order of their names. What the config already says of activations, the
/// cache and the model's source stays; `activations` serves if it has no `quantization_config`. `has_scales`
/// says that scales of activations or the cache are stored too.
pub fn describe_held(
    config: &Config,
    tensors: &[Listed<'_>],
    (activations, has_scales): (Activations, bool),
    engines: Option<&[Engine]>,
    observer: &dyn Observer,
) -> Result<Described> {
    let weights = tensors.iter().map(|&(name, shape, scheme)| {
        let recipe = scheme.map(TensorRecipe::exactly);
        Weight {
            name,
            shape,
            choice: recipe.map_or(Choice::Keep, Choice::Matrix),
            decision: recipe.ok_or(Kept::NotSelected),
            stacking: Stacking::Tall,
            role: None,
        }
    });
    let declared = config.quantization();
    let earlier = declared.and_then(|declared| match declared["format"] == "mxcast" {
        true => declared.get(EARLIER_QUANTIZATION),
        false => Some(declared),
    });
    let activations = earlier.map_or(activations, activations_in);
    let model = Model::select(config, weights.collect(), activations);
    let obstacle = obstacle_among(tensors, &model)
        .or_else(|| obstacle_in(earlier?, has_scales, model.quantized().map(|each| each.1)));
    let (mut quantization, mut fused) = (None, Vec::new());
    if let Some(obstacle) = obstacle {
        let refusal = format!("only mxcast will load this model: {obstacle}");
        match engines {
            Some(engines) => ensure!(
                engines.iter().all(|&each| each == Engine::Mxcast),
                EngineUnserved,
                "{refusal}"
            ),
            None => warning!(observer, EngineRefuses, "{refusal}"),
        }
        let alone = quantization.insert(for_mxcast_alone());
        earlier.into_iter().for_each(|earlier| alone[EARLIER_QUANTIZATION] = earlier.clone());
    } else if model.quantized().next().is_some() {
        model.judge(engines, observer)?;
        let new = quantization.insert(model.quantization_config(&[]));
        earlier.into_iter().for_each(|earlier| keep_declarations(earlier, new));
        fused = model.fused;
    }
    let provenance = declared.and_then(|declared| declared.get(PROVENANCE));
    if let (Some(new), Some(provenance)) = (&mut quantization, provenance) {
        new[PROVENANCE] = provenance.clone();
    }
    let stackings = model.weights.into_iter().map(|weight| weight.stacking).collect();
    Ok(Described { quantization, stackings, fused })
}

fn groups_of(quantization: &Value) -> impl Iterator<Item = &Value> + Clone {
    quantization["config_groups"].as_object().into_iter().flatten().map(|(_, group)| group)
}

/// The choice that comes closest to a `quantization_config`. Other tools' 8-bit formats all quantize activations.
fn activations_in(earlier: &Value) -> Activations {
    if earlier["quant_method"] != "compressed-tensors" {
        return match earlier["global_quant_config"]["input_tensors"]["dtype"] == "fp4" {
            true => Activations::Dynamic,
            false => Activations::Auto,
        };
    }
    let mut declaring = groups_of(earlier).filter(|group| !group[ACTIVATIONS[0]].is_null());
    if declaring.clone().any(|group| group[ACTIVATIONS[0]]["dynamic"] == "local") {
        Activations::Static
    } else if declaring.clone().any(|group| group["weights"]["num_bits"] != 8) {
        Activations::Dynamic
    } else {
        declaring.next().map_or(Activations::None, |_| Activations::Auto)
    }
}

/// Why engines cannot take these weights.
fn obstacle_among(tensors: &[Listed<'_>], model: &Model<'_>) -> Option<String> {
    tensors.iter().zip(&model.weights).find_map(|(&(name, _, scheme), weight)| {
        let scheme = scheme?;
        match weight.decision {
            Err(reason) => Some(format!("engines need {name} plain ({reason})")),
            Ok(_) if check_describable(scheme, Activations::None).is_ok() => None,
            Ok(_) => Some(format!("compressed-tensors cannot describe the {scheme} of {name}")),
        }
    })
}

/// Why a new config could not say of activations and the cache what the earlier one did.
fn obstacle_in(
    earlier: &Value,
    has_scales: bool,
    mut schemes: impl Iterator<Item = Scheme>,
) -> Option<String> {
    if has_scales && earlier["quant_method"] != "compressed-tensors" {
        let tool = &earlier["quant_method"];
        return Some(format!("its scales for activations or the cache are those of {tool}"));
    }
    let varies = |&scheme: &Scheme| {
        let mut groups = declared_groups(earlier, scheme);
        let first = groups.next().unwrap_or(earlier);
        groups.any(|other| ACTIVATIONS.iter().any(|key| other[key] != first[key]))
    };
    schemes.find(varies).map(|scheme| format!("its layers in {scheme} differ in their activations"))
}

/// Gives each group the activations that compressed-tensors had for its scheme, and keeps the cache's.
fn keep_declarations(earlier: &Value, new: &mut Value) {
    if earlier["quant_method"] != new["quant_method"] {
        return;
    }
    for &scheme in Scheme::ALL {
        let old = declared_groups(earlier, scheme).next();
        let (Some(old), Some(ours)) = (old, declared_groups(new, scheme).next().cloned()) else {
            continue;
        };
        let groups = new["config_groups"].as_object_mut().into_iter().flatten();
        for group in groups.map(|(_, group)| group).filter(|group| **group == ours) {
            let members = group.as_object_mut().expect("a group is an object");
            members.retain(|key, _| !ACTIVATIONS.contains(&key.as_str()));
            let kept = ACTIVATIONS.into_iter().filter(|key| !old[key].is_null());
            members.extend(kept.map(|key| (key.to_owned(), old[key].clone())));
        }
    }
    if !earlier["kv_cache_scheme"].is_null() {
        new["kv_cache_scheme"] = earlier["kv_cache_scheme"].clone();
    }
}
