//! Turning a model's quantized weights into the tensors and the config that engines read, for a caller that
//! writes the files itself.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use mxcast::{Buffers, Codec, Format, Quantized, Scheme};

use super::plan::Step;
use super::save::{Content, Held, assemble};
use crate::config::Config;
use crate::error::{Error, ensure};
use crate::policy::{Described, describe_held};
use crate::read::convention::record;
use crate::rect::Runs;
use crate::{Activations, Dtype, Engine, Observer, Result};

/// A model that is in memory, but for its quantized weights.
pub struct StoredModel<'a> {
    /// The text of its config, with the `quantization_config` that it has so far.
    pub config: &'a str,
    /// The names and shapes of its plain tensors.
    pub plain: &'a [(String, Vec<usize>)],
    /// Whether scales of activations or the cache are stored beside those.
    pub has_scales: bool,
    /// The engines that must run it.
    pub engines: Option<&'a [Engine]>,
}

/// A tensor as a file lists it.
pub struct StoredTensor {
    /// Its name.
    pub name: String,
    /// The type of its elements.
    pub dtype: Dtype,
    /// Its shape.
    pub shape: Vec<usize>,
    /// Its elements.
    pub bytes: Vec<u8>,
}

/// Gives `put` each tensor that stands for the quantized weights. Returns the text of the new
/// `quantization_config`, and the metadata that each file needs.
pub fn store_model<E: From<Error>>(
    model: &StoredModel<'_>,
    mut weights: Vec<Held>,
    observer: &dyn Observer,
    mut put: impl FnMut(StoredTensor) -> Result<(), E>,
) -> Result<(Option<String>, BTreeMap<String, String>), E> {
    let listed = |(name, shape): &(String, Vec<usize>)| Held {
        name: name.clone(),
        shape: shape.clone(),
        dtype: Dtype::F32,
        content: Content::Plain(Bytes::new()),
    };
    weights.extend(model.plain.iter().map(listed));
    weights.sort_by(|a, b| a.name.cmp(&b.name));
    let listed =
        Vec::from_iter(weights.iter().map(|held| (&*held.name, &*held.shape, held.scheme())));
    let (config, others) = (Config::parse(model.config)?, (Activations::None, model.has_scales));
    let Described { quantization, stackings, fused } =
        describe_held(&config, &listed, others, model.engines, observer)?;

    let is_served = |engine| model.engines.is_none_or(|named| named.contains(&engine));
    for group in &fused {
        let is_shared = share_global_scale(&mut weights, group)?;
        check_shared(
            is_shared || !is_served(Engine::Vllm) && !is_served(Engine::Sglang),
            &weights[group[0]],
        )?;
    }
    let joined: HashSet<_> = fused.iter().flatten().collect();
    for index in (0..weights.len()).filter(|index| !joined.contains(index)) {
        share_global_scale(&mut weights, &[index])?;
    }

    let quantized = weights.iter().zip(stackings).filter(|(held, _)| held.scheme().is_some());
    let source = assemble(quantized, BTreeMap::new())?;
    for step in source.tensors.iter().map(Step::copy) {
        for part in 0..step.part_count() {
            let ((dtype, shape), length) = (step.part_type_and_shape(part), step.part_bytes(part)?);
            let bytes = source.read_runs(step.source, part, Runs::one(0, length as usize))?;
            put(StoredTensor { name: step.part_name(part), dtype, shape, bytes })?;
        }
    }
    let mut metadata = BTreeMap::new();
    let tensors = source.tensors.iter();
    record::put(
        &mut metadata,
        tensors.filter_map(|each| Some((&*each.name, &*each.shape, each.form.encoding()?))),
    );
    Ok((quantization.map(|quantization| quantization.to_string()), metadata))
}

fn check_shared(is_shared: bool, first: &Held) -> Result<()> {
    ensure!(
        is_shared,
        EngineUnserved,
        "vLLM and SGLang may run this model wrongly: they join {} to layers that have another global \
         scale; quantize those together",
        first.name
    );
    Ok(())
}

/// Gives the NVFP4 matrices of some linear layers the global scale of widest range, and says whether it could.
///
/// Adding to a packed weight moves its global scale by a power of two, which the others' block scales can take
/// up. That is exact unless one of them becomes subnormal, at 1/28672 of the largest block.
fn share_global_scale(weights: &mut [Held], group: &[usize]) -> Result<bool> {
    const MANTISSA: u32 = (1 << (f32::MANTISSA_DIGITS - 1)) - 1;
    fn matrices_of(held: &mut Held) -> &mut [Quantized<Bytes>] {
        let is_layer =
            held.shape.len() == 2 && held.scheme() == Some(Scheme::Nvfp4CompressedTensors);
        match &mut held.content {
            Content::Matrices { matrices, .. } if is_layer => matrices,
            _ => &mut [],
        }
    }
    let mut scales = Vec::new();
    for &member in group {
        scales.extend(matrices_of(&mut weights[member]).iter().filter_map(Quantized::global_scale));
    }
    let Some(widest) = scales.iter().copied().min_by(f32::total_cmp) else { return Ok(true) };
    if scales.iter().any(|scale| (scale.to_bits() ^ widest.to_bits()) & MANTISSA != 0) {
        return Ok(false);
    }
    let e4m3 = Codec::new(Format::E4m3fn);
    for &member in group {
        for matrix in matrices_of(&mut weights[member]) {
            let Some(own) = matrix.global_scale().filter(|own| own.to_bits() != widest.to_bits())
            else {
                continue;
            };
            let factor = f64::from(widest) / f64::from(own);
            let moved = |&code: &u8| e4m3.encode(e4m3.decode(code.into()) * factor) as u8;
            let buffers = Buffers {
                codes: matrix.codes().clone(),
                scales: matrix.scales().iter().map(moved).collect(),
                global_scale: Some(Bytes::copy_from_slice(&widest.to_le_bytes())),
                group_ends: None,
            };
            *matrix = Quantized::from_buffers(matrix.layout(), buffers)?;
        }
    }
    Ok(true)
}
