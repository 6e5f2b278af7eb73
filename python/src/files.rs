//! Reading checkpoints.

use std::path::PathBuf;

use mxcast::call::{Device, Memory, MemoryMut};
use mxcast::{Buffers, Quantized, Scheme};
use mxcast_checkpoint::{Dtype, internal};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::Arguments;
use crate::call::Call;
use crate::error::{Result, refuse};
use crate::form::Form;
use crate::helpers::Object;
use crate::quantized::{Origin, new_quantized};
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

pub fn stored_dtype(name: &str) -> Result<Dtype> {
    Ok(DTYPES.iter().find(|each| each.1 == name).map_or(name, |each| each.0).parse()?)
}

pub fn array_dtype(tensor: &str, dtype: Dtype) -> Result<&'static str> {
    let stored = dtype.to_string();
    match DTYPES.iter().find(|each| each.0 == stored) {
        Some(each) => Ok(each.1),
        None => refuse!(ValueError, "tensor {tensor} is {stored}, which no array can hold"),
    }
}

/// A call with no options, for the arrays of a file.
pub fn call_on<'py>(like: &Object<'py>) -> Result<Call<'py>> {
    Call::new(Arguments::new("", &PyDict::new(like.py()))?, like, true)
}

/// A name, a shape, a type, any scheme, and for a stack its projections and whether the plain
/// tensor holds their transposes.
type Listed<'a> = (&'a str, &'a [usize], &'a str, Option<&'a str>, Vec<String>, bool);

#[pyclass(frozen, module = "mxcast._native")]
pub struct Checkpoint(pub mxcast_checkpoint::Checkpoint);

#[pymethods]
impl Checkpoint {
    /// `shards` are the files within a model's folder, if a loader has chosen them.
    #[new]
    #[pyo3(signature = (path, shards = None))]
    fn new(py: Python<'_>, path: PathBuf, shards: Option<Vec<String>>) -> Result<Self> {
        let watch = Watch::new(None);
        let observer = watch.observer("reading");
        let opened = py.detach(|| match shards {
            Some(shards) => mxcast_checkpoint::Checkpoint::open_shards(&path, shards),
            None => mxcast_checkpoint::Checkpoint::open_observed(path, &*observer),
        });
        watch.give_news(py)?;
        let opened = opened?;
        opened.check_decodable()?;
        Ok(Self(opened))
    }

    fn tensors(&self) -> Result<Vec<Listed<'_>>> {
        let listed = self.0.tensors().map(|each| {
            let (projections, transposed) = each.projections().unwrap_or_default();
            let (dtype, scheme) = (array_dtype(each.name(), each.dtype())?, each.scheme());
            Ok((
                each.name(),
                each.shape(),
                dtype,
                scheme.map(Scheme::name),
                projections,
                transposed,
            ))
        });
        listed.collect()
    }

    /// The text of its `quantization_config`, if it has one.
    fn quantization(&self) -> Option<String> {
        self.0.quantization_config()
    }

    fn leftovers(&self) -> Result<Vec<&str>> {
        Ok(internal::leftovers(&self.0)?)
    }

    /// Reads a tensor into arrays of `like`'s library: its one array or `Quantized`, or one for each projection.
    fn read<'py>(&self, name: &str, like: &Object<'py>) -> Result<Vec<Object<'py>>> {
        let (py, tensor) = (like.py(), self.0.tensor(name)?);
        let (Some(scheme), Some(dtype)) = (tensor.scheme(), tensor.dtype().float()) else {
            let (call, dtype) = (call_on(like)?, array_dtype(name, tensor.dtype())?);
            let (array, MemoryMut::Host(bytes)) =
                call.new_array(&Shape::joined(tensor.shape(), &[]), dtype)?
            else {
                return refuse!(ValueError, "tensors are read to the CPU");
            };
            py.detach(|| tensor.read_bytes_into(bytes))?;
            return Ok(vec![array]);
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
