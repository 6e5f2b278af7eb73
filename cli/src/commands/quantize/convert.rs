//! Quantizing tensors piece by piece, to the bytes that quantizing each one whole would give.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use mxcast::{Codec, Format, Matrix, Quantized, Recipe, ScaleRule, Scheme, cpu::Cpu};

use crate::checkpoint::{Piece, pieces};
use crate::commands::rewrite::Job;
use crate::dtype::{Float, Wide, with_type};
use crate::model::fused_group;
use crate::noise::{Noise, overflow_as};
use crate::workers::batches;

pub struct Converter<'a> {
    pub job: &'a Job<'a>,
    pub scheme: Scheme,
    pub scale_rule: ScaleRule,
    pub allows_non_finite: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub noise: Noise,
    pub non_finite: usize,
}

/// A piece of a tensor, and the number of that tensor's group.
#[derive(Clone, Copy)]
struct Task<'a> {
    group: usize,
    name: &'a str,
    wide: Wide,
    piece: Piece,
}

/// What a first pass finds in the pieces that share an `f32` scale.
#[derive(Clone, Copy, Default)]
struct Extent {
    amax: f32,
    has_non_finite: bool,
}

impl Converter<'_> {
    pub fn run(&self, names: &[&str]) -> Result<BTreeMap<String, Outcome>> {
        let (Job { source, tensors, workers, .. }, groups) = (self.job, self.groups(names));
        let mut outcomes = BTreeMap::<String, Outcome>::new();
        for batch in batches(&groups, |names| names.iter().map(|name| source.bytes_of(name)).sum())
        {
            let tasks = batch
                .iter()
                .enumerate()
                .flat_map(|(group, names)| names.iter().map(move |&name| (group, name)));
            let tasks = || {
                tasks.clone().flat_map(|(group, name)| {
                    let wide = source.tensors[name].form.wide().expect("the plan takes no other");
                    pieces([&tensors[name]; 2]).map(move |piece| Task { group, name, wide, piece })
                })
            };
            let mut extents = HashMap::<_, Extent>::new();
            let sharing = tasks().filter_map(|task| Some((self.shared_scale(task)?, task)));
            let scan =
                |(key, task): (_, Task<'_>)| Ok((key, with_type!(task.wide, extent(self, task))?));
            for (key, found) in workers.map(sharing, scan)? {
                let extent = extents.entry(key).or_default();
                extent.amax = extent.amax.max(found.amax);
                extent.has_non_finite |= found.has_non_finite;
            }
            let done = workers.map(tasks(), |task| {
                let shared = self.shared_scale(task).map(|key| extents[&key]);
                Ok((task.name, with_type!(task.wide, convert(self, task, shared))?))
            })?;
            for (name, Outcome { noise, non_finite }) in done {
                let outcome = outcomes.entry(name.to_owned()).or_default();
                outcome.noise += noise;
                outcome.non_finite += non_finite;
            }
        }
        Ok(outcomes)
    }

    /// The tensors that share a global scale, each group at the place of its first.
    fn groups<'n>(&self, names: &[&'n str]) -> Vec<Vec<&'n str>> {
        let fuses = self.job.source.folder.is_some() && self.scheme.has_global_scale();
        let (mut groups, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
        for &name in names {
            let key = if fuses { fused_group(name) } else { name.to_owned() };
            let place = *places.entry(key).or_insert(groups.len());
            groups.resize(groups.len().max(place + 1), Vec::new());
            groups[place].push(name);
        }
        groups
    }

    /// Names the scale that a piece shares with others, if it does: by its group and its row.
    fn shared_scale(&self, Task { group, piece, .. }: Task<'_>) -> Option<(usize, usize)> {
        match self.scheme.block_shape() {
            (Some(_), None) if !piece.has_whole_rows() => Some((group, piece.first_row)),
            (rows, _) => (rows.is_none() || self.scheme.has_global_scale()).then_some((group, 0)),
        }
    }

    /// A piece's values, and how many of them are NaN or Inf.
    fn read<T: Float>(&self, Task { name, wide, piece, .. }: Task<'_>) -> Result<(Vec<T>, usize)> {
        let values = self.job.source.values::<T>(name, piece)?;
        let non_finite = wide.count_non_finite(bytemuck::cast_slice(&values));
        ensure!(
            non_finite == 0 || self.allows_non_finite,
            "tensor {name} of {} holds NaN or Inf; leave it out with --exclude, or go on with --allow-non-finite",
            self.job.source.file_of(name).display()
        );
        Ok((values, non_finite))
    }
}

fn extent<T: Float>(converter: &Converter<'_>, task: Task<'_>) -> Result<Extent> {
    let (values, non_finite) = converter.read::<T>(task)?;
    let cpu = Cpu::new().threads(std::num::NonZeroUsize::MIN);
    let amax = cpu.amax(Matrix::new(&values, 1, values.len())?);
    Ok(Extent { amax, has_non_finite: non_finite > 0 })
}

fn convert<T: Float>(
    converter: &Converter<'_>,
    task: Task<'_>,
    shared: Option<Extent>,
) -> Result<Outcome> {
    let (&Converter { job, scheme, scale_rule, .. }, Task { name, piece, .. }) = (converter, task);
    let (engine, (values, non_finite)) = (&job.workers.engine, converter.read::<T>(task)?);
    let recipe = match (shared, scheme) {
        // Part of a row is quantized as a matrix that has the row's scale.
        (Some(_), Scheme::Fp8Row) => Recipe::new(Scheme::Fp8Tensor),
        (Some(_), Scheme::Fp8E5m2Row) => Recipe::new(Scheme::Fp8E5m2Tensor),
        _ => Recipe::new(scheme).scale_rule(scale_rule),
    };
    let quantized = match shared {
        // What shares an FP8 scale is one block, and all of it takes the NaN scale and zero codes.
        Some(Extent { has_non_finite: true, .. }) if !scheme.has_global_scale() => {
            let nan = Codec::new(Format::F32).encode(f64::NAN) as u32;
            let layout = recipe.layout(piece.rows, piece.cols)?;
            Quantized::from_parts(layout, vec![0; layout.code_bytes()], nan.to_le_bytes().into())?
        }
        _ => {
            let recipe = shared.map_or(recipe, |extent| recipe.global_scale_for(extent.amax));
            engine.quantize(&recipe, &values, piece.rows, piece.cols)?
        }
    };
    job.writer.quantized(name, scheme, piece, &quantized)?;
    job.advance(name, piece.elements());
    let mut decoded = engine.dequantize::<f32>(&quantized)?;
    overflow_as(task.wide, &mut decoded);
    Ok(Outcome { noise: Noise::between(&values, &decoded), non_finite })
}
