//! Tensors that are held in memory, as the Python package reads and saves them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use mxcast::{Quantized, Scheme};

use crate::container::{Entry, bytes_of, safetensors};
use crate::convention::record;
use crate::convert::decoding_steps;
use crate::error::{Context, bail, ensure, error};
use crate::form::{Convention, Encoding, Experts, ScaleOrder, Stacking};
use crate::model::{self, Config};
use crate::output::{Existing, Output, Target};
use crate::{Canceller, Checkpoint, Dtype, Engine, FloatType, Observer, Result, Tensor};

/// A tensor to save.
pub struct Held<'a> {
    /// Its name in the plain checkpoint.
    pub name: String,
    /// Its shape there.
    pub shape: Vec<usize>,
    /// The type of its values, as safetensors names it.
    pub dtype: String,
    /// Its bytes, or its codes and scales.
    pub content: Content<'a>,
}

/// What a [`Held`] tensor is made of.
pub enum Content<'a> {
    /// Little-endian elements.
    Plain(&'a [u8]),
    /// Matrices with linear scales, which laid one under the other are the tensor's rows.
    Bands {
        /// There is at least one.
        bands: Vec<Quantized<&'a [u8]>>,
        /// Whether they are the rows of its matrices' transposes instead.
        transposed: bool,
    },
}

impl Held<'_> {
    pub(crate) fn scheme(&self) -> Option<Scheme> {
        let Content::Bands { bands, .. } = &self.content else { return None };
        Some(bands.first()?.layout().scheme())
    }
}

/// A tensor as a header lists it, and the runs of bytes that it is made of.
type Stored<'a> = (Entry, Vec<&'a [u8]>);

/// Writes a safetensors file, which appears whole or not at all. Given the text of a model's config, it
/// stores experts as engines want them, and returns that text with the right `quantization_config`.
pub fn save(
    path: &Path,
    mut tensors: Vec<Held<'_>>,
    mut metadata: BTreeMap<String, String>,
    config: Option<&str>,
    engines: Option<&[Engine]>,
    observer: &dyn Observer,
) -> Result<Option<String>> {
    if let Some(key) = metadata.keys().find(|key| key.starts_with("mxcast.")) {
        bail!(InvalidRequest, "the metadata key {key} is kept for mxcast's own use");
    }
    tensors.sort_by(|a, b| a.name.cmp(&b.name));
    let (config, stackings) = match config.map(Config::parse).transpose()? {
        Some(config) => {
            let (quantization, stackings) =
                model::describe_held(&config, &tensors, engines, observer)?;
            (Some(config.with_quantization(quantization.as_ref())?.to_string()), stackings)
        }
        None => (None, vec![Stacking::Tall; tensors.len()]),
    };
    let (mut stored, mut recorded) = (Vec::new(), Vec::new());
    for (tensor, stacking) in tensors.iter().zip(stackings) {
        let encoding = store(tensor, stacking, &mut stored).in_tensor(&tensor.name)?;
        recorded.extend(encoding.map(|encoding| (tensor, encoding)));
    }
    let mut names = HashSet::from(["__metadata__"]);
    if let Some((entry, _)) = stored.iter().find(|(entry, _)| !names.insert(&entry.name)) {
        bail!(NameTaken, "two things would be stored as {}", entry.name);
    }
    let records = recorded.iter().map(|(held, encoding)| (&*held.name, &*held.shape, encoding));
    record::put(&mut metadata, records);
    write(path, stored, &metadata).map(|()| config)
}

/// Adds a tensor's parts to `stored`. `wanted` is how its model would have it stacked.
fn store<'a>(
    tensor: &'a Held<'a>,
    wanted: Stacking,
    stored: &mut Vec<Stored<'a>>,
) -> Result<Option<Encoding>> {
    let Held { name, shape, .. } = tensor;
    let dtype = serde_json::from_value(tensor.dtype.clone().into()).map(Dtype::of);
    let dtype = dtype.map_err(|_| error!(InvalidRequest, "no file holds {}", tensor.dtype))?;
    let mut add = |name: String, dtype, shape: Vec<usize>, runs: Vec<&'a [u8]>| {
        let bytes = bytes_of(&name, dtype, &shape)?;
        let given: usize = runs.iter().map(|run| run.len()).sum();
        ensure!(given as u64 == bytes, InvalidRequest, "{name} needs {bytes} bytes, not {given}");
        stored
            .push((Entry { name: name.into(), dtype, shape: shape.into(), start: 0, bytes }, runs));
        Ok(())
    };
    let (bands, transposed) = match &tensor.content {
        Content::Plain(bytes) => {
            return add(name.clone(), dtype, shape.clone(), vec![bytes]).map(|()| None);
        }
        Content::Bands { bands, transposed } => (bands, *transposed),
    };
    let (Some(scheme), Some(original)) = (tensor.scheme(), FloatType::of(dtype)) else {
        bail!(InvalidRequest, "it has no matrix, or does not decode to f32, f16 or bf16");
    };
    ensure!(
        scheme != Scheme::Nvfp4TransformerEngine,
        InvalidRequest,
        "no checkpoint format has Transformer Engine's convention"
    );
    let mut encoding = Encoding {
        scheme,
        original,
        convention: Convention::Mxcast,
        scale_rule: None,
        stacking: wanted,
        scale_order: ScaleOrder::Linear,
    };
    if encoding.stacking == Stacking::Tall || encoding.is_transposed() != transposed {
        let rows_stand_alone = scheme.block_shape().0 == Some(1) && !scheme.has_global_scale();
        let is_tall = !transposed && (shape.len() < 3 || bands.len() == 1 || rows_stand_alone);
        encoding.stacking = if is_tall { Stacking::Tall } else { as_experts(name, transposed) };
    }
    encoding.check_fits(shape)?;
    let (units, mut rest) = (encoding.units(shape), Bands { bands, top: 0 });
    for unit in 0..units.count {
        let parts = rest.take(units.rows)?;
        for (part, runs) in parts.into_iter().enumerate().take(encoding.parts_per_unit()) {
            let (suffix, dtype, shape) = encoding.part(shape, part);
            add(encoding.unit_name(name, unit) + suffix, dtype, shape, runs)?;
        }
    }
    Ok(Some(encoding))
}

/// Stores matrix `E` of the stack `M.P` as `M.E.P.weight`.
fn as_experts(name: &str, transposed: bool) -> Stacking {
    let (module, projection) = name.rsplit_once('.').unwrap_or(("experts", name));
    let (module, projections) = (module.to_owned(), vec![projection.to_owned()]);
    Stacking::Experts(Arc::new(Experts { module, projections, transposed }))
}

/// The bands that are not yet stored, of which the first has lost its `top` rows.
struct Bands<'a> {
    bands: &'a [Quantized<&'a [u8]>],
    top: usize,
}

impl<'a> Bands<'a> {
    /// The runs of the next rows' codes, scales and global scale.
    fn take(&mut self, mut rows: usize) -> Result<[Vec<&'a [u8]>; 3]> {
        let [mut codes, mut scales, mut global] = [const { Vec::new() }; 3];
        while let [band, later @ ..] = self.bands {
            let (layout, end) = (band.layout(), band.layout().rows().min(self.top + rows));
            let parts = band.rows(self.top..end)?.into_buffers();
            codes.push(parts.0);
            if layout.scheme().block_shape().0.is_some() {
                scales.push(parts.1);
            } else {
                share(&mut scales, parts.1)?;
            }
            parts.2.map_or(Ok(()), |scale| share(&mut global, scale))?;
            rows -= end - self.top;
            (self.bands, self.top) =
                if end == layout.rows() { (later, 0) } else { (self.bands, end) };
            if rows == 0 {
                break;
            }
        }
        Ok([codes, scales, global])
    }
}

/// Notes a scale of which a stored matrix has just one.
fn share<'a>(runs: &mut Vec<&'a [u8]>, scale: &'a [u8]) -> Result<()> {
    let is_same = runs.iter().all(|&other| other == scale);
    ensure!(is_same, InvalidRequest, "it joins matrices that have different global scales");
    *runs = vec![scale];
    Ok(())
}

fn write(
    path: &Path,
    mut stored: Vec<Stored<'_>>,
    metadata: &BTreeMap<String, String>,
) -> Result<()> {
    // Wider types first keep every tensor aligned, for readers that map the file.
    stored.sort_by_key(|(entry, _)| Reverse(entry.dtype.bits().max(8)));
    let (mut entries, runs): (Vec<_>, Vec<_>) = stored.into_iter().unzip();
    let mut end = 0;
    for entry in &mut entries {
        (entry.start, end) = (end, end + entry.bytes);
    }
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    let mut json = Vec::new();
    safetensors::write_json(&mut json, metadata, entries.into_iter())?;
    let (length, padding) = safetensors::framing(json.len() as u64)?;

    let target = Target::file(path, &[], Existing::Replace)?;
    let (output, mut at) = (Output::create(target, &Canceller::default())?, 0);
    for run in [&length[..], &json, padding].into_iter().chain(runs.into_iter().flatten()) {
        output.write_at(0, at, run)?;
        at += run.len() as u64;
    }
    output.commit()
}

/// The names that the stack of each of a tensor's projections goes by, if it is a quantized stack; and
/// whether the plain tensor holds their transposes. Its matrices take the projections in turn.
pub fn projections(tensor: Tensor<'_>) -> Option<(Vec<String>, bool)> {
    let encoding = tensor.located.form.encoding()?;
    let names = match &encoding.stacking {
        Stacking::Tall => return None,
        Stacking::Experts(stack) if stack.projections.len() > 1 => {
            stack.projections.iter().map(|each| format!("{}.{each}", stack.module)).collect()
        }
        _ => vec![tensor.name().to_owned()],
    };
    Some((names, encoding.is_transposed()))
}

/// The tensors of another tool's that a plain model has no use for.
pub fn leftovers(checkpoint: &Checkpoint) -> Result<Vec<&str>> {
    let steps = decoding_steps(checkpoint, None)?;
    Ok(steps.iter().filter(|step| step.is_dropped()).map(|step| &*step.source.name).collect())
}
