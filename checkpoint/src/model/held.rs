//! The config of a model that was quantized in memory, where no choice is left to make.

use serde_json::{Value, json};

use super::{Config, Kept, Model, Weight, check_describable, fused};
use crate::convert::{Activations, Choice, TensorRecipe};
use crate::form::Stacking;
use crate::held::Held;
use crate::observer::{Observer, warning};

/// The `quant_method` of a model that compressed-tensors cannot describe. The record in its files does.
pub const OWN_METHOD: &str = "mxcast";

/// The `quantization_config` for tensors in the order of their names, and how each is to be stacked.
pub fn describe_held(
    config: &Config,
    tensors: &[Held<'_>],
    observer: &dyn Observer,
) -> (Option<Value>, Vec<Stacking>) {
    let weights = tensors.iter().map(|tensor| {
        let recipe = tensor.scheme().map(TensorRecipe::new);
        Weight {
            name: &tensor.name,
            shape: &tensor.shape,
            choice: recipe.map_or(Choice::Keep, Choice::Matrix),
            decision: recipe.ok_or(Kept::NotSelected),
            stacking: Stacking::Tall,
            role: None,
        }
    });
    let model = Model::select(config, weights.collect(), Activations::None);
    let obstacle = tensors.iter().zip(&model.weights).find_map(|(tensor, weight)| {
        let (name, scheme) = (&tensor.name, tensor.scheme()?);
        match weight.decision {
            Err(reason) => Some(format!("engines need {name} plain ({reason})")),
            Ok(recipe)
                if recipe.scheme() == scheme
                    && check_describable(scheme, Activations::None).is_ok() =>
            {
                None
            }
            Ok(_) => Some(format!("compressed-tensors cannot describe the {scheme} of {name}")),
        }
    });
    let quantization = if let Some(obstacle) = obstacle {
        warning!(observer, EngineRefuses, "only mxcast will load this model: {obstacle}");
        Some(json!({"quant_method": OWN_METHOD}))
    } else if model.quantized().next().is_some() {
        model.judge(observer);
        Some(model.quantization_config(&[]))
    } else {
        None
    };
    (quantization, model.weights.into_iter().map(|weight| weight.stacking).collect())
}

/// The groups of linear layers that engines join, and so must share a global scale.
pub fn fused_groups(modules: &[String]) -> Vec<Vec<usize>> {
    fused::groups(modules.iter().map(String::as_str).enumerate())
}
