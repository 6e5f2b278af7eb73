//! Reading and saving checkpoints, and packing a model's weights.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytes::Bytes;
use mxcast::call::{Device, Memory, MemoryMut};
use mxcast::{Buffers, Quantized};
use mxcast_checkpoint::internal::{self, Candidate, Content, Need, Opener, Packing};
use mxcast_checkpoint::{Choice, Dtype, Engine, Tensor, TensorRecipe, Workers};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{Arguments, parse};
use crate::call::{Access, Call};
use crate::error::{Exception, Result, refuse};
use crate::form::Form;
use crate::helpers::Object;
use crate::quantized::{Held, Origin, new_quantized};
use crate::shape::Shape;
use crate::watch::Watch;

/// The array libraries' name for each of safetensors' types.
const DTYPES: [(&str, &str); 19] = [
    ("BOOL", "bool"),
    ("U8", "uint8"),
    ("U16", "uint16"),
    ("U32", "uint32"),
    ("U64", "uint64"),
    ("I8", "int8"),
    ("I16", "int16"),
    ("I32", "int32"),
    ("I64", "int64"),
    ("F8_E4M3", "float8_e4m3fn"),
    ("F8_E4M3FNUZ", "float8_e4m3fnuz"),
    ("F8_E5M2", "float8_e5m2"),
    ("F8_E5M2FNUZ", "float8_e5m2fnuz"),
    ("F8_E8M0", "float8_e8m0fnu"),
    ("F16", "float16"),
    ("BF16", "bfloat16"),
    ("F32", "float32"),
    ("F64", "float64"),
    ("C64", "complex64"),
];

fn stored_dtype(name: &str) -> Result<Dtype> {
    Ok(DTYPES.iter().find(|each| each.1 == name).map_or(name, |each| each.0).parse()?)
}

fn array_dtype(tensor: Tensor<'_>) -> Result<&'static str> {
    let stored = tensor.dtype().to_string();
    match DTYPES.iter().find(|each| each.0 == stored) {
        Some(each) => Ok(each.1),
        None => {
            refuse!(ValueError, "tensor {} is {stored}, which no array can hold", tensor.name())
        }
    }
}

/// A call with no options, for the arrays of a file.
fn call_on<'py>(like: &Object<'py>) -> Result<Call<'py>> {
    Call::new(Arguments::new("", &PyDict::new(like.py()))?, like, true)
}

/// A name, a shape, a type, whether it is quantized, and for a stack its projections and whether the plain
/// tensor holds their transposes.
type Listed<'a> = (&'a str, &'a [usize], &'a str, bool, Vec<String>, bool);

#[pyclass(frozen, module = "mxcast._native")]
pub struct Checkpoint(mxcast_checkpoint::Checkpoint);

#[pymethods]
impl Checkpoint {
    /// With `takes_id`, the name may be that of a model on the Hub.
    #[new]
    fn new(py: Python<'_>, name: PathBuf, takes_id: bool) -> Result<Self> {
        let watch = Watch::new(None);
        let opener =
            Opener { observer: watch.observer("fetching"), canceller: watch.canceller.clone() };
        let opened = watch.run(py, move || match takes_id {
            true => opener.open(&name, Need::Weights).and_then(|opened| {
                opened.fetch(&["config.json", "generation_config.json"]).map(|()| opened)
            }),
            false => mxcast_checkpoint::Checkpoint::open_observed(name, &*opener.observer),
        })??;
        opened.check_decodable()?;
        Ok(Self(opened))
    }

    #[getter]
    fn path(&self) -> &std::path::Path {
        self.0.path()
    }

    fn tensors(&self) -> Result<Vec<Listed<'_>>> {
        let listed = self.0.tensors().map(|each| {
            let (projections, transposed) = each.projections().unwrap_or_default();
            let (dtype, is_quantized) = (array_dtype(each)?, each.scheme().is_some());
            Ok((each.name(), each.shape(), dtype, is_quantized, projections, transposed))
        });
        listed.collect()
    }

    fn leftovers(&self) -> Result<Vec<&str>> {
        Ok(internal::leftovers(&self.0)?)
    }

    /// Reads a tensor into arrays of `like`'s library: its one array or `Quantized`, or one for each projection.
    fn read<'py>(&self, name: &str, like: &Object<'py>) -> Result<Vec<Object<'py>>> {
        let (py, tensor) = (like.py(), self.0.tensor(name)?);
        let (Some(scheme), Some(dtype)) = (tensor.scheme(), tensor.dtype().float()) else {
            let (call, bytes) = (call_on(like)?, py.detach(|| tensor.to_bytes())?);
            let (array, memory) =
                call.new_array(&Shape::joined(tensor.shape(), &[]), array_dtype(tensor)?)?;
            return call
                .on_device(|cpu| cpu.copy(Memory::Host(&bytes), memory))
                .map(|()| vec![array]);
        };
        let (projections, shape) =
            (tensor.projections().map(|each| each.0), Shape::joined(tensor.shape(), &[]));
        let read = |name: &str| {
            let (call, q) = (call_on(like)?, py.detach(|| self.0.quantized(name))?);
            let form = match q.layout().matrices() {
                Some(count) => {
                    let sides = [q.layout().rows() / count, q.layout().cols()];
                    Form::linear(scheme, Shape::joined(shape.before(2), &sides), true)
                }
                None => Form::linear(scheme, shape.clone(), false),
            };
            let (result, memory) = new_quantized(&call, &form, None, dtype, Origin::Given)?;
            call.on_device(|cpu| copy(cpu, &q, memory)).map(|()| result)
        };
        projections.unwrap_or(vec![name.to_owned()]).iter().map(|name| read(name)).collect()
    }
}

fn copy(cpu: &dyn Device, from: &Quantized, to: Quantized<MemoryMut<'_>>) -> mxcast::Result<()> {
    let Buffers { codes, scales, global_scale, .. } = to.into_buffers();
    let sources = [from.codes(), from.scales()].into_iter().chain(from.global_scale_buffer());
    let mut pairs = sources.zip([codes, scales].into_iter().chain(global_scale));
    pairs.try_for_each(|(from, to)| cpu.copy(Memory::Host(from), to))
}

/// # Safety
/// The result and its clones must be dropped before the memory's borrow ends.
unsafe fn borrowed(memory: Memory<'_>, what: &str) -> Result<Bytes> {
    let Memory::Host(bytes) = memory else {
        return refuse!(ValueError, "{what} is not on the CPU");
    };
    // SAFETY: by the caller's promise.
    Ok(Bytes::from_static(unsafe { &*std::ptr::from_ref(bytes) }))
}

/// What a tensor is made of.
#[derive(FromPyObject)]
pub enum Made<'py> {
    /// The plain tensor's shape and type, matrices whose rows are its rows or those of its transpose, which of
    /// those, and any projections.
    Matrices(Vec<usize>, String, Vec<Object<'py>>, bool, Vec<String>),
    Array(Object<'py>),
}

/// Returns the new text of any config.
#[pyfunction]
pub fn save<'py>(
    py: Python<'py>,
    path: PathBuf,
    tensors: Vec<(String, Made<'py>)>,
    metadata: BTreeMap<String, String>,
    config: Option<&str>,
    engines: Option<Vec<String>>,
) -> Result<Option<String>> {
    let engines = engines
        .map(|names| {
            names.iter().map(|name| name.parse()).collect::<std::result::Result<Vec<Engine>, _>>()
        })
        .transpose()?;
    let (mut calls, mut held) = (Vec::new(), Vec::new());
    for (name, made) in tensors {
        let lend = |memory: Memory<'_>| {
            // SAFETY: `calls` keeps the memory alive until the save, which keeps no bytes, has returned.
            unsafe { borrowed(memory, &format!("tensor {name}")) }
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
    let watch = Watch::new(None);
    let observer = watch.observer("saving");
    let saved =
        py.detach(|| internal::save(&path, held, metadata, config, engines.as_deref(), &*observer));
    watch.give_news(py)?;
    Ok(saved?)
}

/// A parameter's name, shape and type; whether it is to be packed whatever it is, not at all, or if it is a
/// layer that the command would take; and if it is a stack of experts, whether that is transposed.
type Parameter = (String, Vec<usize>, String, Option<bool>, Option<bool>);

/// Quantizes the weights that `fetch` gives by name, and passes each few to `deliver` as a `Checkpoint`.
#[pyfunction]
pub fn pack<'py>(
    parameters: Vec<Parameter>,
    scheme: &str,
    scale_rule: Option<&str>,
    config: Option<&str>,
    fetch: &Object<'py>,
    deliver: &Object<'py>,
) -> Result<()> {
    let recipe = parse::<TensorRecipe>(scheme)?;
    let recipe = scale_rule
        .map(parse)
        .transpose()?
        .into_iter()
        .try_fold(recipe, TensorRecipe::with_scale_rule)?;
    let candidate = |(name, shape, dtype, is_wanted, transposed_experts): Parameter| {
        let choice = match is_wanted {
            Some(true) => Choice::Matrix(recipe),
            Some(false) => Choice::Keep,
            None => Choice::Linear(recipe),
        };
        Ok(Candidate { name, shape, dtype: stored_dtype(&dtype)?, choice, transposed_experts })
    };
    let candidates = parameters.into_iter().map(candidate).collect::<Result<_>>()?;
    let (py, fetch, deliver) = (fetch.py(), fetch.clone().unbind(), deliver.clone().unbind());
    let fetch = |name: &str| {
        Python::attach(|py| {
            let weight = fetch.bind(py).call1((name,))?;
            let call = call_on(&weight)?;
            let (array, _) = call.values(&weight, "a weight", Access::Read)?;
            let Memory::Host(bytes) = call.read(&array)? else {
                return refuse!(ValueError, "{name} is not on the CPU");
            };
            Ok(Bytes::copy_from_slice(bytes))
        })
    };
    let deliver = |packed| {
        Python::attach(|py| {
            deliver.call1(py, (Checkpoint(packed),)).map(drop).map_err(Exception::from)
        })
    };
    py.detach(|| {
        Packing { config, workers: &Workers::cpu(), observer: &() }.run(candidates, fetch, deliver)
    })
}
