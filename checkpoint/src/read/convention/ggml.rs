//! FP4 as GGUF holds it. A block's scales lie beside its codes, in one stored tensor. NVFP4 may have a
//! global scale, which multiplies: a tensor `M.scale` beside `M.weight`, with a value for each expert.
//! mxcast reads those, and writes none.

use std::collections::HashMap;

use mxcast::{Buffers, Quantized, Scheme, ggml};

use super::{Located, Recognized, Shard, Unclaimed, undecodable};
use crate::error::Context;
use crate::form::{Convention, Encoding, Form, ScaleOrder, Stacking};
use crate::read::container::Entry;
use crate::read::container::gguf::Metadata;
use crate::rect::{Rect, Runs};
use crate::{Dtype, FloatType, Result};

// The order of a tensor's stored parts.
pub const BLOCKS: usize = 0;
pub const GLOBAL_SCALES: usize = 1;

/// mxcast's record: for each type, the key that lists the tensors which it quantized from that type.
const SOURCE_KEYS: [(FloatType, &str); 3] = [
    (FloatType::F32, "mxcast.from_f32"),
    (FloatType::F16, "mxcast.from_f16"),
    (FloatType::Bf16, "mxcast.from_bf16"),
];

/// Replaces the record with that of these tensors, each with any type that it was quantized from.
pub fn record_sources<'a>(
    metadata: &mut Metadata,
    tensors: impl Iterator<Item = (&'a str, Option<FloatType>)> + Clone,
) {
    for (float, key) in SOURCE_KEYS {
        let names =
            tensors.clone().filter_map(|(name, from)| (from == Some(float)).then_some(name));
        match &names.collect::<Vec<_>>()[..] {
            [] => metadata.remove(key),
            names => metadata.set_strings(key, names),
        }
    }
}

pub fn recorded_sources(metadata: &Metadata) -> HashMap<&str, FloatType> {
    let listed = |&(float, key)| metadata.strings(key).map(move |name| (name, float));
    SOURCE_KEYS.iter().flat_map(listed).collect()
}

/// With no record, the types of what was kept show the one that a file was quantized from.
pub fn likely_source(mut kept: impl Iterator<Item = Dtype>) -> FloatType {
    if kept.any(|dtype| dtype == Dtype::BF16) { FloatType::Bf16 } else { FloatType::F16 }
}

pub fn recognize(
    metadata: &Metadata,
    shards: &[Shard],
    mut unclaimed: Unclaimed,
) -> Result<Recognized> {
    let sources = recorded_sources(metadata);
    let likely = likely_source(unclaimed.iter().map(|stored| stored.entry.dtype));
    let fp4 = unclaimed
        .iter()
        .filter(|stored| [Dtype::GGML_MXFP4, Dtype::GGML_NVFP4].contains(&stored.entry.dtype));
    let fp4: Vec<_> =
        fp4.map(|at| (at.entry.name.clone(), at.entry.shape.clone(), at.part())).collect();

    let (mut tensors, mut unknown) = (Vec::new(), None);
    for (name, shape, blocks) in fp4 {
        let scheme = if blocks.dtype == Dtype::GGML_NVFP4 { Scheme::Nvfp4 } else { Scheme::Mxfp4 };
        let (mut parts, mut stacking) = (vec![blocks], Stacking::Tall);
        let recorded = sources.get(&*name).copied();
        // Beside a recorded weight, a tensor of this name is the model's own, as in Gemma 4 and BitNet.
        let module = name.strip_suffix(".weight").filter(|_| recorded.is_none());
        let scale = module.filter(|_| scheme.has_global_scale()).map(|at| format!("{at}.scale"));
        if let Some(found) = scale.as_ref().and_then(|scale| unclaimed.get(scale)) {
            let Entry { name: scale, dtype, shape: scales, .. } = &found.entry;
            stacking = match (*dtype, &**scales, &*shape) {
                (Dtype::F32, [1], [_] | [_, _]) => Stacking::Tall,
                (Dtype::F32, [count], [experts, _, _]) if count == experts => Stacking::Scaled,
                _ => {
                    let what = undecodable(&name, &shards[blocks.shard]);
                    let why = "but there must be one F32 for each matrix";
                    unknown.get_or_insert(format!("{what}: {scale} is {dtype} {scales:?}, {why}"));
                    continue;
                }
            };
            parts.push(found.part());
        }
        let encoding = Encoding {
            scheme,
            original: recorded.unwrap_or(likely),
            convention: Convention::Gguf,
            scale_rule: None,
            stacking,
            scale_order: ScaleOrder::Linear,
        };
        encoding.check_fits(&shape).in_tensor(&name).reading(&shards[blocks.shard].path)?;
        unclaimed.claim(&name);
        scale.inspect(|scale| _ = unclaimed.claim(scale));
        tensors.push(Located { name, shape, form: Form::Quantized(encoding), parts: parts.into() });
    }
    tensors.extend(unclaimed.into_plain());
    tensors.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(Recognized { tensors, unknown })
}

/// Where a rectangle of whole blocks lies, in a tensor of this width.
pub fn runs(scheme: Scheme, rect: Rect, width: usize) -> Runs {
    let (elements, bytes) = Dtype::in_ggml(scheme).block();
    let blocks = Rect { left: rect.left / elements, cols: rect.cols / elements, ..rect };
    blocks.runs(width / elements, bytes)
}

/// The matrix that these blocks make. With no global scale, NVFP4's is one.
pub fn unpack(
    scheme: Scheme,
    blocks: &[u8],
    Rect { rows, cols, .. }: Rect,
    global_scale: Option<Vec<u8>>,
) -> Result<Quantized> {
    if scheme == Scheme::Mxfp4 {
        return Ok(ggml::from_mxfp4(blocks, rows, cols)?);
    }
    let unscaled = ggml::from_nvfp4(blocks, rows, cols)?;
    let Some(global_scale) = global_scale else { return Ok(unscaled) };
    let (layout, Buffers { codes, scales, .. }) = (unscaled.layout(), unscaled.into_buffers());
    Ok(Quantized::from_nvfp4_parts(layout, codes, scales, global_scale)?)
}

/// Appends a matrix's blocks. NVFP4's has four scales, and then a run of 8 bytes for each, in which
/// byte `j` holds element `j` in its low half and element `j + 8` in its high half.
pub fn pack(matrix: &Quantized, out: &mut Vec<u8>) -> Result<()> {
    if matrix.layout().scheme() == Scheme::Mxfp4 {
        out.extend(ggml::to_mxfp4(matrix)?);
        return Ok(());
    }
    let (scales, codes) = (matrix.scales().as_chunks::<4>().0, matrix.codes().as_chunks::<32>().0);
    for (scales, codes) in scales.iter().zip(codes) {
        out.extend(scales);
        for run in codes.as_chunks::<8>().0 {
            let code = |index: usize| run[index / 2] >> (index % 2 * 4) & 0xf;
            out.extend(std::array::from_fn::<_, 8, _>(|index| code(index) | code(index + 8) << 4));
        }
    }
    Ok(())
}
