//! Saving tensors, and turning a model's packed weights into those that its files hold.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytes::Bytes;
use mxcast::call::Memory;
use mxcast::{Buffers, Quantized};
use mxcast_checkpoint::Engine;
use mxcast_checkpoint::internal::{self, Content, StoredModel, StoredTensor};
use pyo3::prelude::*;

use crate::call::{Access, Call};
use crate::error::{Result, refuse};
use crate::files::{array_dtype, call_on, stored_dtype};
use crate::helpers::Object;
use crate::quantized::Held;
use crate::shape::Shape;
use crate::watch::Watch;

/// What a tensor is made of.
#[derive(FromPyObject)]
pub enum Made<'py> {
    /// The plain tensor's shape and type, matrices whose rows are its rows or those of its transpose, which of
    /// those, and any projections.
    Matrices(Vec<usize>, String, Vec<Object<'py>>, bool, Vec<String>),
    Array(Object<'py>),
}

/// Borrows the tensors' memory, which `calls` keeps alive.
///
/// # Safety
/// The result, and every clone of its bytes, must be dropped before `calls` is.
unsafe fn lend<'py>(
    tensors: Vec<(String, Made<'py>)>,
    calls: &mut Vec<Call<'py>>,
) -> Result<Vec<internal::Held>> {
    let mut held = Vec::new();
    for (name, made) in tensors {
        let lend = |memory: Memory<'_>| match memory {
            // SAFETY: by the caller's promise.
            Memory::Host(bytes) => Ok(Bytes::from_static(unsafe { &*std::ptr::from_ref(bytes) })),
            _ => refuse!(ValueError, "tensor {name} is not on the CPU"),
        };
        let (shape, dtype, content) = match made {
            Made::Array(object) => {
                let call = call_on(&object)?;
                let dtype = call.dtype_of(&object, "a tensor")?;
                let (stored, array) = (
                    stored_dtype(&dtype)?,
                    call.import(&object, "a tensor", &dtype, Access::Read)?,
                );
                let found =
                    (array.shape.to_vec(), stored, Content::Plain(lend(call.read(&array)?)?));
                calls.push(call);
                found
            }
            Made::Matrices(shape, dtype, objects, transposed, projections) => {
                let mut matrices = Vec::new();
                for object in objects {
                    let (call, q) =
                        (call_on(&object.getattr("codes")?)?, Held::of(object, "a matrix")?);
                    if q.form.rotation.is_some() || q.form.groups.is_some() {
                        return refuse!(
                            ValueError,
                            "tensor {name} has a rotation or row groups, which no file holds"
                        );
                    }
                    let lent = q.read(&call)?;
                    let (layout, Buffers { codes, scales, global_scale, .. }) =
                        (lent.layout(), lent.into_buffers());
                    let global_scale = global_scale.map(lend).transpose()?;
                    let buffers = Buffers {
                        codes: lend(codes)?,
                        scales: lend(scales)?,
                        global_scale,
                        group_ends: None,
                    };
                    matrices.push(Quantized::from_buffers(layout, buffers)?);
                    calls.push(call);
                }
                (
                    shape,
                    stored_dtype(&dtype)?,
                    Content::Matrices { matrices, transposed, projections },
                )
            }
        };
        held.push(internal::Held { name, shape, dtype, content });
    }
    Ok(held)
}

#[pyfunction]
pub fn save<'py>(
    py: Python<'py>,
    path: PathBuf,
    tensors: Vec<(String, Made<'py>)>,
    metadata: BTreeMap<String, String>,
) -> Result<()> {
    let (mut calls, watch) = (Vec::new(), Watch::new(None));
    // SAFETY: saving takes the tensors, and keeps none of their bytes.
    let held = unsafe { lend(tensors, &mut calls) }?;
    let observer = watch.observer("saving");
    let saved = py.detach(move || internal::save(&path, held, metadata, &*observer));
    watch.give_news(py)?;
    Ok(saved?)
}

/// Joins the files of these names in a folder.
#[pyfunction]
pub fn join_calibration(
    py: Python<'_>,
    folder: PathBuf,
    names: Vec<String>,
    path: PathBuf,
) -> Result<()> {
    Ok(py.detach(|| internal::join_calibration(&folder, names, &path))?)
}

/// Tensors by name, the text of the `quantization_config`, and the files' metadata.
type Stored<'py> = (BTreeMap<String, Object<'py>>, Option<String>, BTreeMap<String, String>);

/// What a model's files hold for its quantized weights, in arrays of `like`'s library. `plain` has the name and
/// shape of each other weight, and `has_scales` says whether scales of activations or the cache go with them.
#[pyfunction]
pub fn store_model<'py>(
    weights: Vec<(String, Made<'py>)>,
    plain: Vec<(String, Vec<usize>)>,
    has_scales: bool,
    config: &str,
    engines: Option<Vec<String>>,
    like: &Object<'py>,
) -> Result<Stored<'py>> {
    let engines = engines.map(|names| engines_named(&names)).transpose()?;
    let model = StoredModel { config, plain: &plain, has_scales, engines: engines.as_deref() };
    let (mut calls, mut arrays, watch) = (Vec::new(), BTreeMap::new(), Watch::new(None));
    let put = |StoredTensor { name, dtype, shape, bytes }| -> Result<()> {
        let (call, dtype) = (call_on(like)?, array_dtype(&name, dtype)?);
        let (array, memory) = call.new_array(&Shape::joined(&shape, &[]), dtype)?;
        arrays.insert(name, array);
        call.on_device(|cpu| cpu.copy(Memory::Host(&bytes), memory))
    };
    // SAFETY: storing takes the weights, and gives out only copies of their bytes.
    let held = unsafe { lend(weights, &mut calls) }?;
    let stored = internal::store_model(&model, held, &*watch.observer("saving"), put);
    watch.give_news(like.py())?;
    stored.map(|(quantization, metadata)| (arrays, quantization, metadata))
}

fn engines_named(names: &[String]) -> Result<Vec<Engine>> {
    names.iter().map(|name| Ok(name.parse()?)).collect()
}

/// Fails unless each is an engine's name.
#[pyfunction]
pub fn check_engines(names: Vec<String>) -> Result<()> {
    engines_named(&names).map(drop)
}

/// The text of a folder's card, which it need not have, as that of a quantization of the model with this id.
#[pyfunction]
pub fn model_card(folder: PathBuf, base: &str) -> Result<String> {
    Ok(internal::model_card(&folder, base)?)
}
