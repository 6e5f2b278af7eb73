//! Quantizing a model's weights into memory, a few at a time, with the bits and the choice of layers that a
//! file would get.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;

use super::job::{Job, Sink};
use super::plan::{Action, Plan, Step};
use super::quantize::{apply, decide_alone};
use crate::config::Config;
use crate::error::{Error, bail};
use crate::form::{Form, Stacking};
use crate::policy::{Model, Weight};
use crate::read::container::bytes_of;
use crate::read::convention::Located;
use crate::read::memory::Assembly;
use crate::rect::Runs;
use crate::{Activations, Checkpoint, Choice, Dtype, Observer, Result, Workers};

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
pub struct Packing<'a> {
    /// The text of its config, if engines may come to load it. The layers that they need plain are then kept.
    /// With none, each [`Choice::Matrix`] is packed or refused.
    pub config: Option<&'a str>,
    /// The threads.
    pub workers: &'a Workers,
    /// What hears of the progress.
    pub observer: &'a dyn Observer,
}

impl Packing<'_> {
    /// For each group of weights that shares a global scale, asks `fetch` for their bytes, and gives `deliver` a
    /// checkpoint of them quantized. So only one group need be on the host at a time.
    pub fn run<E: From<Error>>(
        &self,
        mut candidates: Vec<Candidate>,
        mut fetch: impl FnMut(&str) -> Result<Bytes, E>,
        mut deliver: impl FnMut(Checkpoint) -> Result<(), E>,
    ) -> Result<(), E> {
        candidates.sort_by(|a, b| a.name.cmp(&b.name));
        let mut assembly = Assembly::default();
        for Candidate { name, shape, dtype, .. } in &candidates {
            let parts = [assembly.place(*dtype, bytes_of(name, *dtype, shape)?)].into();
            let (name, shape) = (name.as_str().into(), shape.as_slice().into());
            assembly.tensors.push(Located { name, shape, form: Form::Plain(*dtype), parts });
        }
        let (store, source) = (assembly.store.clone(), assembly.finish(BTreeMap::new()));
        let plan = self.plan(&source, &candidates)?;
        for group in plan.groups() {
            for &Step { source: tensor, .. } in group.iter().map(|&index| &plan.steps[index]) {
                store.fill(&tensor.name, tensor.parts[0], vec![fetch(&tensor.name)?])?;
            }
            let packed = plan.quantize_in_memory(&group, self.workers, self.observer)?;
            store.clear();
            deliver(packed)?;
        }
        Ok(())
    }

    fn plan<'a>(&self, source: &'a Checkpoint, candidates: &[Candidate]) -> Result<Plan<'a>> {
        let plain = |tensor: &'a Located| Step::new(tensor, tensor.form.clone(), Action::Copy);
        let mut steps = Vec::from_iter(source.tensors.iter().map(plain));
        let weight = |(step, candidate): (&Step<'a>, &Candidate)| {
            let (Located { name, shape, .. }, choice) = (step.source, candidate.choice);
            let as_experts = |transposed| Stacking::as_experts(&[name.to_string()], transposed);
            let stacking = candidate.transposed_experts.map_or(Stacking::Tall, as_experts);
            Weight {
                name,
                shape,
                choice,
                decision: decide_alone(step, choice),
                stacking,
                role: None,
            }
        };
        let weights = steps.iter().zip(candidates).map(weight).collect();
        let config = Config::parse(self.config.unwrap_or("{}"))?;
        let model = match self.config {
            Some(_) => Model::select(&config, weights, Activations::None),
            None => Model::select_for_mxcast(&config, weights),
        };
        for weight in &model.weights {
            if let (Choice::Matrix(_), Err(reason)) = (weight.choice, weight.decision) {
                bail!(InvalidRequest, "{} cannot be packed ({reason})", weight.name);
            }
        }
        let places = Vec::from_iter(0..steps.len());
        apply(source, &model.weights, &model.fused, &places, &mut steps)?;
        Ok(Plan::without_files(source, steps))
    }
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
    fn quantize_in_memory(
        &self,
        group: &[usize],
        workers: &Workers,
        observer: &dyn Observer,
    ) -> Result<Checkpoint> {
        let mut parts = Parts(HashMap::new());
        for &index in group {
            for part in 0..self.steps[index].part_count() {
                parts.0.insert(
                    (index, part),
                    Mutex::new(vec![0; self.steps[index].part_bytes(part)? as usize]),
                );
            }
        }
        Job::new(self, &parts, workers, observer).quantize(&[group.to_vec()])?;

        let mut assembly = Assembly::default();
        for (index, step) in group.iter().map(|&index| (index, &self.steps[index])) {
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
