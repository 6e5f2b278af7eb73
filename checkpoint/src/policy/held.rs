//! The config of a model that was quantized in memory, where no choice is left to make.

use mxcast::Scheme;
use serde_json::Value;

use super::quantization_config::for_mxcast_alone;
use super::{Activations, Choice, TensorRecipe};
use super::{Config, Engine, Kept, Model, Weight, check_describable};
use crate::error::{Result, ensure};
use crate::form::Stacking;
use crate::observer::{Observer, warning};

/// The `quantization_config` for tensors in the order of their names, each with its shape and any
/// scheme; and how each is to be stacked.
pub fn describe_held(
    config: &Config,
    tensors: &[(&str, &[usize], Option<Scheme>)],
    engines: Option<&[Engine]>,
    observer: &dyn Observer,
) -> Result<(Option<Value>, Vec<Stacking>)> {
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
    let model = Model::select(config, weights.collect(), Activations::None);
    let obstacle = tensors.iter().zip(&model.weights).find_map(|(&(name, _, scheme), weight)| {
        let scheme = scheme?;
        match weight.decision {
            Err(reason) => Some(format!("engines need {name} plain ({reason})")),
            Ok(_) if check_describable(scheme, Activations::None).is_ok() => None,
            Ok(_) => Some(format!("compressed-tensors cannot describe the {scheme} of {name}")),
        }
    });
    let quantization = if let Some(obstacle) = obstacle {
        let refusal = format!("only mxcast will load this model: {obstacle}");
        match engines {
            Some(engines) => ensure!(
                engines.iter().all(|&each| each == Engine::Mxcast),
                EngineUnserved,
                "{refusal}"
            ),
            None => warning!(observer, EngineRefuses, "{refusal}"),
        }
        Some(for_mxcast_alone())
    } else if model.quantized().next().is_some() {
        model.judge(engines, observer)?;
        Some(model.quantization_config(&[]))
    } else {
        None
    };
    Ok((quantization, model.weights.into_iter().map(|weight| weight.stacking).collect()))
}
