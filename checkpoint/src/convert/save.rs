//! Saving tensors that are in memory, some of which are quantized already.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;
use mxcast::{Buffers, Quantized, Scheme};

use super::plan::{Plan, Step};
use crate::error::{Context, bail, ensure};
use crate::form::{Convention, Encoding, Form, ScaleOrder, Stacking};
use crate::output::{Existing, Target};
use crate::read::container::bytes_of;
use crate::read::convention::Located;
use crate::read::memory::Assembly;
use crate::read::{SideFiles, calibration};
use crate::{Activations, Checkpoint, Dtype, Observer, Result, Workers};

/// A tensor to save.
pub struct Held {
    /// Its name in the plain checkpoint.
    pub name: String,
    /// Its shape there.
    pub shape: Vec<usize>,
    /// The type of its values.
    pub dtype: Dtype,
    /// Its bytes, or its codes and scales.
    pub content: Content,
}

/// What a [`Held`] tensor is made of.
pub enum Content {
    /// Little-endian elements.
    Plain(Bytes),
    /// Matrices with linear scales, which laid one under the other are the tensor's rows.
    Matrices {
        /// There is at least one.
        matrices: Vec<Quantized<Bytes>>,
        /// Whether they are the rows of its matrices' transposes instead.
        transposed: bool,
        /// The stacks that its experts' rows are split into, if there are several: `M.gate_proj` and `M.up_proj`.
        projections: Vec<String>,
    },
}

impl Held {
    pub(super) fn scheme(&self) -> Option<Scheme> {
        let Content::Matrices { matrices, .. } = &self.content else { return None };
        Some(matrices.first()?.layout().scheme())
    }
}

/// Writes a safetensors file, which appears whole or not at all.
pub fn save(
    path: &Path,
    mut tensors: Vec<Held>,
    metadata: BTreeMap<String, String>,
    observer: &dyn Observer,
) -> Result<()> {
    tensors.sort_by(|a, b| a.name.cmp(&b.name));
    let source = assemble(tensors.iter().map(|tensor| (tensor, Stacking::Tall)), metadata)?;
    copy(&source, path, observer)
}

/// Writes the calibration file that has the tensors of some safetensors files in a folder, without holding them.
pub fn join_calibration(folder: &Path, names: Vec<String>, path: &Path) -> Result<()> {
    let mut source = Checkpoint::open_shards(folder, names)?;
    source.folder = None;
    let parts = source
        .tensors
        .iter()
        .map(|tensor| (source.file_of(tensor), tensor.parts[0].start, tensor.bytes()));
    let metadata = calibration::metadata_for(&*source.store, parts)?;
    source.shards.iter_mut().for_each(|shard| shard.metadata.clone_from(&metadata));
    copy(&source, path, &())
}

fn copy(source: &Checkpoint, path: &Path, observer: &dyn Observer) -> Result<()> {
    let steps = source.tensors.iter().map(Step::copy).collect();
    let plan = Plan::new(source, steps, SideFiles::default(), None, Activations::None)?;
    plan.write_to(Target::file(path, &[], Existing::Replace)?, &Workers::cpu(), observer).map(drop)
}

/// A checkpoint of tensors, each with the stacking that its model wants.
pub(super) fn assemble<'a>(
    tensors: impl Iterator<Item = (&'a Held, Stacking)>,
    metadata: BTreeMap<String, String>,
) -> Result<Checkpoint> {
    let mut assembly = Assembly::default();
    for (tensor, stacking) in tensors {
        add(tensor, stacking, &mut assembly).in_tensor(&tensor.name)?;
    }
    Ok(assembly.finish(metadata))
}

/// `wanted` is how the tensor's model would have it stacked.
fn add(tensor: &Held, wanted: Stacking, assembly: &mut Assembly) -> Result<()> {
    let (Held { name, shape, dtype, .. }, mut parts) = (tensor, Vec::new());
    let mut add_part = |dtype, shape: &[usize], runs| {
        let part = assembly.place(dtype, bytes_of(name, dtype, shape)?);
        assembly.store.fill("it", part, runs).map(|()| parts.push(part))
    };
    let form = match &tensor.content {
        Content::Plain(bytes) => {
            add_part(*dtype, shape, vec![bytes.clone()]).map(|()| Form::Plain(*dtype))?
        }
        Content::Matrices { matrices, transposed, projections } => {
            let encoding = encoding_of(tensor, wanted, matrices.len(), *transposed, projections)?;
            let (units, mut rest) = (encoding.units(shape), Unstored { matrices, top: 0 });
            for _ in 0..units.count {
                let all = rest.take(units.rows)?.into_iter().enumerate();
                for (part, runs) in all.take(encoding.parts_per_unit()) {
                    let (_, dtype, shape) = encoding.part(shape, part);
                    add_part(dtype, &shape, runs)?;
                }
            }
            Form::Quantized(encoding)
        }
    };
    let (name, shape) = (name.as_str().into(), shape.as_slice().into());
    assembly.tensors.push(Located { name, shape, form, parts: parts.into() });
    Ok(())
}

fn encoding_of(
    tensor: &Held,
    wanted: Stacking,
    matrices: usize,
    transposed: bool,
    projections: &[String],
) -> Result<Encoding> {
    let Held { name, shape, dtype, .. } = tensor;
    let (Some(scheme), Some(original)) = (tensor.scheme(), dtype.float()) else {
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
        encoding.stacking = match projections {
            [_, _, ..] => Stacking::as_experts(projections, transposed),
            _ if transposed && scheme == Scheme::Mxfp4 && shape.len() == 3 => Stacking::Blocks,
            _ if !transposed && (shape.len() < 3 || matrices == 1 || rows_stand_alone) => {
                Stacking::Tall
            }
            _ => Stacking::as_experts(std::slice::from_ref(name), transposed),
        };
    }
    encoding.check_fits(shape).map(|()| encoding)
}

/// The matrices that are not yet stored, of which the first has lost its `top` rows.
struct Unstored<'a> {
    matrices: &'a [Quantized<Bytes>],
    top: usize,
}

impl Unstored<'_> {
    /// The runs of the next rows' codes, scales and global scale.
    fn take(&mut self, mut rows: usize) -> Result<[Vec<Bytes>; 3]> {
        let [mut all_codes, mut all_scales, mut global] = [const { Vec::new() }; 3];
        while let [matrix, later @ ..] = self.matrices {
            let (layout, end) = (matrix.layout(), matrix.layout().rows().min(self.top + rows));
            let Buffers { codes, scales, global_scale, .. } =
                matrix.rows(self.top..end)?.into_buffers();
            all_codes.push(matrix.codes().slice_ref(codes));
            match layout.scheme().block_shape().0 {
                Some(_) => all_scales.push(matrix.scales().slice_ref(scales)),
                None => share(&mut all_scales, scales)?,
            }
            global_scale.map_or(Ok(()), |scale| share(&mut global, scale))?;
            rows -= end - self.top;
            (self.matrices, self.top) =
                if end == layout.rows() { (later, 0) } else { (self.matrices, end) };
            if rows == 0 {
                break;
            }
        }
        Ok([all_codes, all_scales, global])
    }
}

/// Notes a scale of which a stored matrix has just one.
fn share(runs: &mut Vec<Bytes>, scale: &[u8]) -> Result<()> {
    let is_same = runs.iter().all(|other| other == scale);
    ensure!(is_same, InvalidRequest, "it joins matrices that have different global scales");
    *runs = vec![Bytes::copy_from_slice(scale)];
    Ok(())
}
