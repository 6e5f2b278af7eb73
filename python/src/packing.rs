//! Packing a model's weights, with the command's bits.

use std::collections::HashMap;
use std::path::PathBuf;

use bytes::Bytes;
use mxcast::call::Memory;
use mxcast_checkpoint::internal::{self, Candidate, Member, PackOptions};
use mxcast_checkpoint::{Activations, Calibration, Choice, TensorRecipe};
use pyo3::prelude::*;

use crate::arguments::{choose, parse};
use crate::call::Access;
use crate::error::{Result, refuse};
use crate::files::{Checkpoint, call_on, stored_dtype};
use crate::helpers::Object;
use crate::watch::Watch;

const ACTIVATIONS: [(&str, Activations); 4] = [
    ("auto", Activations::Auto),
    ("none", Activations::None),
    ("dynamic", Activations::Dynamic),
    ("static", Activations::Static),
];

/// A parameter's name, shape and type; whether it is to be packed whatever it is, not at all, or if it is a
/// layer that the command would take; and if it is a stack of experts, whether that is transposed.
type Parameter = (String, Vec<usize>, String, Option<bool>, Option<bool>);

/// A weight's name, scheme and scale rule, whether it is transposed, and its projections.
type Listed<'a> = (&'a str, &'static str, &'static str, bool, usize);

/// Python's `Options`.
#[derive(FromPyObject)]
pub struct Options {
    scheme: String,
    scale_rule: Option<String>,
    calibration: Option<PathBuf>,
    config: Option<String>,
    source: PathBuf,
    is_for_engines: bool,
    activations: String,
}

fn recipe_named(scheme: &str, scale_rule: Option<&str>) -> Result<TensorRecipe> {
    let rule = scale_rule.map(parse).transpose()?;
    Ok(rule.into_iter().try_fold(parse(scheme)?, TensorRecipe::with_scale_rule)?)
}

/// The full name of the scheme that a model gets, and that of its scale rule.
#[pyfunction]
pub fn packing_recipe(scheme: &str, scale_rule: Option<&str>) -> Result<[&'static str; 2]> {
    recipe_named(scheme, scale_rule)
        .map(|recipe| [recipe.scheme().name(), recipe.scale_rule().name()])
}

/// Copies the array that `fetch` gives for a name.
fn fetched(fetch: &Py<PyAny>, name: &str) -> Result<Bytes> {
    Python::attach(|py| {
        let weight = fetch.bind(py).call1((name,))?;
        let call = call_on(&weight)?;
        let (array, _) = call.values(&weight, "a weight", Access::Read)?;
        let Memory::Host(bytes) = call.read(&array)? else {
            return refuse!(ValueError, "{name} is not on the CPU");
        };
        Ok(Bytes::copy_from_slice(bytes))
    })
}

#[pyclass(module = "mxcast._native")]
pub struct Packing(internal::Packing);

#[pymethods]
impl Packing {
    #[new]
    fn new(
        parameters: Vec<Parameter>,
        options: Options,
        stored_as: HashMap<String, Vec<String>>,
        fetch: &Object<'_>,
    ) -> Result<Self> {
        let recipe = recipe_named(&options.scheme, options.scale_rule.as_deref())?;
        let candidate = |(name, shape, dtype, is_wanted, transposed_experts): Parameter| {
            let choice = match is_wanted {
                Some(true) => Choice::Matrix(recipe),
                Some(false) => Choice::Keep,
                None => Choice::Linear(recipe),
            };
            Ok(Candidate { name, shape, dtype: stored_dtype(&dtype)?, choice, transposed_experts })
        };
        let candidates = parameters.into_iter().map(candidate).collect::<Result<_>>()?;
        let options = PackOptions {
            config: options.config.as_deref(),
            is_for_engines: options.is_for_engines,
            activations: choose("activations", &options.activations, &ACTIVATIONS)?,
            calibration: options.calibration.map(Calibration::open).transpose()?,
            stored_as,
            source: &options.source,
        };
        let watch = Watch::new(None);
        let packing =
            internal::Packing::new(candidates, options, &*watch.observer("planning"), |name| {
                fetched(fetch.as_unbound(), name)
            });
        watch.give_news(fetch.py())?;
        packing.map(Self)
    }

    /// The text of the packed model's `quantization_config`, if it has a config.
    fn quantization(&self) -> Option<&str> {
        self.0.quantization()
    }

    /// The weights that it packs, in the groups that share a global scale.
    fn groups(&self) -> Vec<Vec<Listed<'_>>> {
        fn listed(Member { name, recipe, transposed, projections }: Member<'_>) -> Listed<'_> {
            (name, recipe.scheme().name(), recipe.scale_rule().name(), transposed, projections)
        }
        self.0.groups().into_iter().map(|group| group.into_iter().map(listed).collect()).collect()
    }

    /// Quantizes one group's weights, which `fetch` gives by name.
    fn pack(&mut self, py: Python<'_>, group: usize, fetch: Py<PyAny>) -> Result<Checkpoint> {
        py.detach(|| self.0.pack(group, |name| fetched(&fetch, name))).map(Checkpoint)
    }
}
