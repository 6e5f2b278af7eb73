//! The record, in a model's `quantization_config`, of what it was made from and how. It holds no path.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::plan::Step;
use crate::policy::PROVENANCE;
use crate::read::{hub_id, snapshot_of};
use crate::{Activations, Calibration, Result, TensorRecipe};

pub struct Provenance<'a> {
    /// A folder, or an id on the Hub. Only an id or a folder in the Hub's cache says which model it is.
    pub source: &'a Path,
    /// The source's `quantization_config`, if it is being quantized again.
    pub earlier: Option<&'a Value>,
    pub activations: Activations,
    pub calibration: Option<&'a Calibration>,
    /// Options that the steps do not show.
    pub options: &'a Map<String, Value>,
}

impl Provenance<'_> {
    /// Adds the record to a `quantization_config`.
    pub fn put(&self, steps: &[Step<'_>], quantization: &mut Value) -> Result<()> {
        let mut record = json!({"version": env!("CARGO_PKG_VERSION")});
        if let Some((id, commit, subfolder)) = snapshot_of(self.source) {
            (record["source"], record["revision"]) = (id.into(), commit.into());
            if !subfolder.is_empty() {
                record["subfolder"] = subfolder.into();
            }
        } else if let Some((id, _)) = hub_id(self.source) {
            record["source"] = id.into();
        } else if let Some(earlier) = self.earlier {
            for key in ["source", "revision", "subfolder"] {
                if let Some(value) = earlier[PROVENANCE].get(key) {
                    record[key] = value.clone();
                }
            }
        }
        let recipes = steps.iter().filter_map(|step| step.form.encoding()).map(TensorRecipe::from);
        let scale_rules: BTreeMap<_, _> =
            recipes.map(|recipe| (recipe.scheme().name(), recipe.scale_rule().name())).collect();
        record["options"] = self.options.clone().into();
        record["options"]["scale_rules"] = json!(scale_rules);
        record["options"]["activations"] = format!("{:?}", self.activations).to_lowercase().into();
        if let Some(calibration) = self.calibration {
            record["calibration"] = calibration.summary()?;
        }
        quantization[PROVENANCE] = record;
        Ok(())
    }
}

/// The id on the Hub of the model that a `quantization_config` says it was made from.
pub fn base_model(quantization: &Value) -> Option<&str> {
    quantization[PROVENANCE]["source"].as_str()
}
