//! Quantizing a model's weights into memory, a few at a time, with the bits and the choice of layers that a
//! file would get.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use serde_json::Map;

use super::calibrated::add_statistics;
use super::job::{Job, Sink};
use super::plan::{Action, Plan, Step};
use super::provenance::Provenance;
use super::quantize::{apply, decide_alone};
use crate::config::Config;
use crate::error::{Error, bail, error};
use crate::form::{Form, Stacking};
use crate::policy::{Model, Weight, describe_held};
use crate::read::calibration::Statistics;
use crate::read::container::bytes_of;
use crate::read::convention::Located;
use crate::read::memory::{Assembly, InMemory};
use crate::rect::Runs;
use crate::{
    Activations, Calibration, Checkpoint, Choice, Dtype, Engine, Observer, Result, TensorRecipe,
    Workers,
};

/// A tensor of a model that is in memory.
pub struct Candidate {
    /// Its name in the model.
    pub name: String,
    /// Its shape.
    pub shape: Vec<usize>,
    /// The type of its values.
    pub dtype: Dtype,
    /// What is wanted for it.
    pub choice: Choice,
    /// If the model knows it for a stack of experts: whether it holds their transposes.
    pub transposed_experts: Option<bool>,
}

/// How to pack a model that is in memory.
pub struct PackOptions<'a> {
    /// The text of its config, if it has one.
    pub config: Option<&'a str>,
    /// Whether to keep the layers that engines need plain. If not, each [`Choice::Matrix`] is packed or refused.
    pub is_for_engines: bool,
    /// What its config is to say of activations.
    pub activations: Activations,
    /// Statistics that weight the search.
    pub calibration: Option<Calibration>,
    /// For each weight that its loader has rearranged, the name in the checkpoint of one with the same inputs.
    /// A stack may have one for each matrix.
    pub stored_as: HashMap<String, Vec<String>>,
    /// The folder or the id that it was loaded from.
    pub source: &'a Path,
}

/// A weight that is to be packed.
pub struct Member<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its scheme and scale rule.
    pub recipe: TensorRecipe,
    /// Whether its matrices are transposed first.
    pub transposed: bool,
    /// How many equal shares of a matrix's rows have their own tiles, or their own FP8 scale.
    pub projections: usize,
}

/// A step that borrows nothing.
struct Planned {
    tensor: usize,
    form: Form,
    action: Action,
    statistics: Option<Box<Statistics>>,
}

/// A plan to pack a model, which is carried out for one group of weights that share a global scale at a time.
/// So only one group need be on the host.
pub struct Packing {
    source: Checkpoint,
    store: Arc<InMemory>,
    groups: Vec<Vec<Planned>>,
    calibration: Option<Calibration>,
    quantization: Option<String>,
    workers: Workers,
}

impl Packing {
    /// `fetch` gives a tensor's bytes by its name. Here it is asked only for norms, against which an imatrix
    /// is checked.
    pub fn new<E: From<Error>>(
        mut candidates: Vec<Candidate>,
        options: PackOptions<'_>,
        observer: &dyn Observer,
        mut fetch: impl FnMut(&str) -> Result<Bytes, E>,
    ) -> Result<Self, E> {
        candidates.sort_by(|a, b| a.name.cmp(&b.name));
        let mut assembly = Assembly::default();
        let is_imatrix = options.calibration.as_ref().is_some_and(|file| !file.has_input_amax());
        for Candidate { name, shape, dtype, .. } in &candidates {
            let part = assembly.place(*dtype, bytes_of(name, *dtype, shape)?);
            if is_imatrix && shape.len() == 1 && dtype.float().is_some() {
                assembly.store.fill(name, part, vec![fetch(name)?])?;
            }
            let (name, shape) = (name.as_str().into(), shape.as_slice().into());
            assembly.tensors.push(Located {
                name,
                shape,
                form: Form::Plain(*dtype),
                parts: [part].into(),
            });
        }
        let (store, source) = (assembly.store.clone(), assembly.finish(BTreeMap::new()));
        let config = Config::parse(options.config.unwrap_or("{}"))?.with_quantization(None)?;
        let plan = plan(&source, &candidates, &config, &options, observer)?;
        store.clear();
        let quantization =
            options.config.map(|_| describe(&plan, &config, &options)).transpose()?;
        let planned = |tensor: usize| {
            let Step { form, action, statistics, .. } = &plan.steps[tensor];
            Planned { tensor, form: form.clone(), action: *action, statistics: statistics.clone() }
        };
        let groups = plan
            .groups()
            .into_iter()
            .map(|group| group.into_iter().map(planned).collect())
            .collect();
        let (calibration, workers) = (options.calibration, Workers::cpu());
        Ok(Self { source, store, groups, calibration, quantization, workers })
    }

    /// The text of the packed model's `quantization_config`, if it has a config.
    pub fn quantization(&self) -> Option<&str> {
        self.quantization.as_deref()
    }

    /// The weights that it packs.
    pub fn groups(&self) -> Vec<Vec<Member<'_>>> {
        let member = |planned: &Planned| {
            let encoding = planned.form.encoding()?;
            Some(Member {
                name: &self.source.tensors[planned.tensor].name,
                recipe: encoding.into(),
                transposed: encoding.is_transposed(),
                projections: match &encoding.stacking {
                    Stacking::Experts(experts) => experts.projections.len(),
                    _ => 1,
                },
            })
        };
        self.groups.iter().map(|group| group.iter().filter_map(member).collect()).collect()
    }

    /// A checkpoint of one group's weights, quantized.
    pub fn pack<E: From<Error>>(
        &mut self,
        group: usize,
        mut fetch: impl FnMut(&str) -> Result<Bytes, E>,
    ) -> Result<Checkpoint, E> {
        let missing = || error!(InvalidRequest, "there is no group {group}");
        let mut steps = Vec::new();
        for Planned { tensor, form, action, statistics } in
            self.groups.get(group).ok_or_else(missing)?
        {
            let source = &self.source.tensors[*tensor];
            self.store.fill(&source.name, source.parts[0], vec![fetch(&source.name)?])?;
            let statistics = statistics.clone();
            steps.push(Step { statistics, ..Step::new(source, form.clone(), *action) });
        }
        let mut plan = Plan::without_files(&self.source, steps);
        plan.calibration.clone_from(&self.calibration);
        let packed = plan.quantize_in_memory(&self.workers);
        self.store.clear();
        Ok(packed?)
    }
}

fn plan<'a>(
    source: &'a Checkpoint,
    candidates: &[Candidate],
    config: &Config,
    options: &PackOptions<'_>,
    observer: &dyn Observer,
) -> Result<Plan<'a>> {
    let mut steps = Vec::from_iter(source.tensors.iter().map(Step::copy));
    let weight = |(step, candidate): (&Step<'a>, &Candidate)| {
        let (Located { name, shape, .. }, choice) = (step.source, candidate.choice);
        let as_experts = |transposed| Stacking::as_experts(&[name.to_string()], transposed);
        let stacking = candidate.transposed_experts.map_or(Stacking::Tall, as_experts);
        Weight { name, shape, choice, decision: decide_alone(step, choice), stacking, role: None }
    };
    let weights = steps.iter().zip(candidates).map(weight).collect();
    let model = match options.is_for_engines {
        true => Model::select(config, weights, options.activations),
        false => Model::select_for_mxcast(config, weights),
    };
    for weight in &model.weights {
        if let (Choice::Matrix(_), Err(reason)) = (weight.choice, weight.decision) {
            bail!(InvalidRequest, "{} cannot be packed ({reason})", weight.name);
        }
    }
    let places = Vec::from_iter(0..steps.len());
    apply(source, &model.weights, &model.fused, &places, &mut steps)?;
    if let Some(file) = &options.calibration {
        add_statistics(file, source, &options.stored_as, &mut steps, observer)?;
    }
    Ok(Plan::without_files(source, steps))
}

/// Engines are judged when the model is saved, which it may never be.
fn describe(plan: &Plan<'_>, config: &Config, options: &PackOptions<'_>) -> Result<String> {
    let steps = plan.steps.iter();
    let listed = Vec::from_iter(
        steps.map(|step| (&*step.source.name, &*step.source.shape, step.form.scheme())),
    );
    let others = (options.activations, false);
    let described = describe_held(config, &listed, others, Some(&[Engine::Mxcast]), &())?;
    let mut quantization = described.quantization.unwrap_or_default();
    let provenance = Provenance {
        source: options.source,
        earlier: None,
        activations: options.activations,
        calibration: options.calibration.as_ref(),
        options: &Map::new(),
    };
    provenance.put(&plan.steps, &mut quantization).map(|()| quantization.to_string())
}

/// Each part of some steps, by the numbers of both.
struct Parts(HashMap<(usize, usize), Mutex<Vec<u8>>>);

impl Sink for Parts {
    fn write(&self, step: usize, part: usize, runs: Runs, bytes: &[u8]) -> Result<()> {
        let mut out = self.0[&(step, part)].lock().unwrap_or_else(PoisonError::into_inner);
        for (index, run) in bytes.chunks(runs.len).enumerate() {
            out[runs.start as usize + index * runs.stride..][..run.len()].copy_from_slice(run);
        }
        Ok(())
    }
}

impl Plan<'_> {
    fn quantize_in_memory(&self, workers: &Workers) -> Result<Checkpoint> {
        let mut parts = Parts(HashMap::new());
        for index in 0..self.steps.len() {
            for part in 0..self.steps[index].part_count() {
                parts.0.insert(
                    (index, part),
                    Mutex::new(vec![0; self.steps[index].part_bytes(part)? as usize]),
                );
            }
        }
        Job::new(self, &parts, workers, &()).quantize(&self.groups())?;

        let mut assembly = Assembly::default();
        for (index, step) in self.steps.iter().enumerate() {
            let Located { name, shape, .. } = step.source;
            let place = |part| {
                let bytes = parts
                    .0
                    .remove(&(index, part))
                    .and_then(|bytes| bytes.into_inner().ok())
                    .unwrap_or_default();
                let place =
                    assembly.place(step.part_type_and_shape(part).0, step.part_bytes(part)?);
                assembly.store.fill(name, place, vec![bytes.into()]).map(|()| place)
            };
            let parts = (0..step.part_count()).map(place).collect::<Result<_>>()?;
            assembly.tensors.push(Located {
                name: name.clone(),
                shape: shape.clone(),
                form: step.form.clone(),
                parts,
            });
        }
        Ok(assembly.finish(BTreeMap::new()))
    }
}
