//! The short way for the commonest calls: dense PyTorch tensors, into outputs that exist.
//!
//! Each function says whether it did the work. For anything unusual, or wrong, it says no, and Python
//! takes the general way, which copies what it must and explains what it cannot do. So nothing here may
//! accept what that way refuses.

use std::num::NonZeroUsize;

use dlpark::ffi::DLDataType;
use dlpark::python::ImportedDlpack;
use dlpark::python::consumer::exchange::ExchangeApi;
use mxcast::cuda::Gpu;
use mxcast::{Format, Seed};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};

use crate::arrays::{Parts, Values};
use crate::borrow::Lender;
use crate::convert::{self, Outputs};
use crate::engine::Place;
use crate::matmul::Layer;
use crate::options::Codec;
use crate::recipe::{Layout, Recipe};
use crate::source::Source;
use crate::tensor::{Device, Tensor};

type Object<'py> = Bound<'py, PyAny>;

struct Torch {
    /// `Tensor` and `Parameter`. Any other class may keep its values elsewhere.
    plain_classes: [Py<PyAny>; 2],
    is_grad_enabled: Py<PyAny>,
    increment_version: Py<PyAny>,
    uint8: Py<PyAny>,
}

impl Torch {
    /// `None` if this PyTorch is too old.
    fn get(py: Python<'_>) -> Option<&Self> {
        static TORCH: PyOnceLock<Option<Torch>> = PyOnceLock::new();
        let get = |module, name| Some(py.import(module).ok()?.getattr(name).ok()?.unbind());
        let find = || {
            Some(Self {
                plain_classes: [get("torch", "Tensor")?, get("torch.nn", "Parameter")?],
                is_grad_enabled: get("torch", "is_grad_enabled")?,
                increment_version: get("torch._C", "_increment_version")?,
                uint8: get("torch", "uint8")?,
            })
        };
        TORCH.get_or_init(py, find).as_ref()
    }
}

/// A `Quantized`: its layout, shape, codes, scales and global scale, and whether other rows share that.
#[derive(FromPyObject)]
pub struct Arrays<'py>(
    Py<Layout>,
    Bound<'py, PyTuple>,
    Object<'py>,
    Object<'py>,
    Option<Object<'py>>,
    bool,
);

impl Arrays<'_> {
    fn has_shape(&self, shape: &[i64]) -> bool {
        self.1.iter().map(|len| len.extract().ok()).eq(shape.iter().copied().map(Some))
    }
}

/// The tensors of one call.
struct Call<'py> {
    py: Python<'py>,
    torch: &'py Torch,
    exchange: ExchangeApi,
    place: Place,
    written: Vec<Object<'py>>,
}

impl<'py> Call<'py> {
    fn new(first: &Object<'py>, threads: &Object<'py>) -> Option<Self> {
        let (py, threads) = (first.py(), threads.extract::<Option<NonZeroUsize>>().ok()?);
        let torch = Torch::get(py)?;
        let exchange = ExchangeApi::from_object(first.as_borrowed()).ok()??;
        Some(Self { py, torch, exchange, place: Place(threads, None), written: Vec::new() })
    }

    fn read(&mut self, tensor: &Object<'py>) -> Option<Py<Tensor>> {
        let (py, class) = (self.py, tensor.get_type());
        let holds = |answer: PyResult<Object<'_>>| answer.and_then(|it| it.is_truthy()).ok();
        if !self.torch.plain_classes.iter().any(|plain| class.is(plain))
            || holds(tensor.call_method0(intern!(py, "is_neg")))?
            || holds(tensor.getattr(intern!(py, "requires_grad")))?
                && holds(self.torch.is_grad_enabled.bind(py).call0())?
        {
            return None;
        }
        let imported = self.exchange.import_managed_no_sync(tensor.as_borrowed()).ok()?;
        let (managed, stream) = imported.into_parts();
        self.place.1 = Some(stream.expose_provenance());
        Py::new(py, Tensor::of(ImportedDlpack::Versioned(managed)).ok()?).ok()
    }

    fn write(&mut self, tensor: &Object<'py>) -> Option<Py<Tensor>> {
        self.written.push(tensor.clone());
        self.read(tensor)
    }

    fn parts(
        &mut self,
        q: &Arrays<'py>,
        lend: fn(&mut Self, &Object<'py>) -> Option<Py<Tensor>>,
    ) -> Option<Parts> {
        let (codes, scales) = (lend(self, &q.2)?, lend(self, &q.3)?);
        let global = optional(&q.4, |scale| lend(self, scale))?;
        Some(Parts(q.0.clone_ref(self.py), codes, scales, global, None, q.5))
    }

    /// A GPU's scratch, from PyTorch's allocator.
    fn scratch(&mut self, like: &Object<'py>, bytes: usize) -> Option<Py<Tensor>> {
        let options = PyDict::new(self.py);
        options.set_item(intern!(self.py, "dtype"), &self.torch.uint8).ok()?;
        self.read(&like.call_method(intern!(self.py, "new_empty"), (bytes,), Some(&options)).ok()?)
    }

    /// Tells autograd of the outputs first, in case it has saved their old values.
    fn run(self, work: impl FnOnce(Place) -> crate::error::Result<()>) -> Option<bool> {
        let written = PyTuple::new(self.py, self.written).ok()?;
        self.torch.increment_version.call1(self.py, (written,)).ok()?;
        work(self.place).ok().map(|()| true)
    }

    /// The recipe with its seed and global scale, or the source that holds that scale on a GPU.
    fn complete(
        &mut self,
        recipe: &Recipe,
        Changing(seed, offset, scale): &Changing<'py>,
    ) -> Option<(Recipe, Source)> {
        let (mut recipe, mut source) = (recipe.0, Source::default());
        // A tensor would be read by waiting for it.
        let word =
            |given: &Object<'_>| given.cast_exact::<pyo3::types::PyInt>().ok()?.extract().ok();
        match (optional(seed, word)?, word(offset)?) {
            (Some(seed), offset) => recipe = recipe.stochastic(Seed::new(seed).skip(offset)),
            (None, 0) => {}
            _ => return None,
        }
        if let Some(scale) = scale {
            let Values(scale, Format::F32) = values(self.read(scale)?)? else { return None };
            if scale.get().device == Device::Cpu {
                let lent = Lender::on(Device::Cpu).input(scale.get(), "the scale").ok()?;
                let &[scale] = lent.host::<f32>().ok()? else { return None };
                recipe = recipe.global_scale(scale);
            } else {
                source.global_scale = Some(scale);
            }
        }
        Some((Recipe(recipe), source))
    }
}

/// What may differ from one call to the next: a seed, its offset, and a global scale.
#[derive(FromPyObject)]
pub struct Changing<'py>(Option<Object<'py>>, Object<'py>, Option<Object<'py>>);

fn optional<T, U>(given: &Option<T>, convert: impl FnOnce(&T) -> Option<U>) -> Option<Option<U>> {
    given.as_ref().map_or(Some(None), |given| convert(given).map(Some))
}

fn values(tensor: Py<Tensor>) -> Option<Values> {
    let format = match tensor.get().dtype {
        DLDataType::F32 => Format::F32,
        DLDataType::F16 => Format::F16,
        DLDataType::BF16 => Format::Bf16,
        _ => return None,
    };
    Some(Values(tensor, format))
}

/// Values, if they have the shape and type of these.
fn values_like(tensor: Py<Tensor>, Values(like, format): &Values) -> Option<Py<Tensor>> {
    let Values(tensor, given) = values(tensor)?;
    (given == *format && tensor.get().shape() == like.get().shape()).then_some(tensor)
}

#[pyfunction]
pub fn quantize_directly<'py>(
    x: &Object<'py>,
    recipe: &Recipe,
    changing: Changing<'py>,
    threads: &Object<'py>,
    out: Arrays<'py>,
) -> Option<bool> {
    let (py, mut call) = (x.py(), Call::new(x, threads)?);
    let x = values(call.read(x)?).filter(|x| out.has_shape(x.0.get().shape()))?;
    let (recipe, source) = call.complete(recipe, &changing)?;
    let outs = Outputs(call.parts(&out, Call::write)?, None, None);
    call.run(|place| convert::quantize(py, place, &recipe, x, source, outs))
}

#[pyfunction]
pub fn fake_quantize_directly<'py>(
    x: &Object<'py>,
    recipe: &Recipe,
    changing: Changing<'py>,
    threads: &Object<'py>,
    out: &Object<'py>,
) -> Option<bool> {
    let mut call = Call::new(x, threads)?;
    let input = values(call.read(x)?)?;
    let (recipe, source) = call.complete(recipe, &changing)?;
    let out = values_like(call.write(out)?, &input)?;
    let &Tensor { device, rows, cols, .. } = out.get();
    let scratch = optional(&(device != Device::Cpu).then_some(x), |x| {
        let layout = recipe.0.layout(rows, cols).ok()?;
        call.scratch(x, Gpu::fake_quantize_scratch_len(&recipe.0, layout))
    })?;
    call.run(|place| convert::fake_quantize(x.py(), place, &recipe, input, source, (out, scratch)))
}

#[pyfunction]
pub fn dequantize_directly<'py>(
    q: Arrays<'py>,
    threads: &Object<'py>,
    out: &Object<'py>,
) -> Option<bool> {
    let (py, mut call) = (out.py(), Call::new(out, threads)?);
    let out = values(call.write(out)?).filter(|out| q.has_shape(out.0.get().shape()))?;
    let parts = call.parts(&q, Call::read)?;
    call.run(|place| convert::dequantize(py, place, parts, None, out))
}

/// Encodes to bytes, if each row's codes fill whole ones.
#[pyfunction]
pub fn encode_directly<'py>(
    x: &Object<'py>,
    codec: &Codec,
    threads: &Object<'py>,
    out: &Object<'py>,
) -> Option<bool> {
    let (py, mut call) = (x.py(), Call::new(x, threads)?);
    let (x, out) = (values(call.read(x)?)?, call.write(out)?);
    let ((cols, leading), codes) = (x.0.get().shape().split_last()?, out.get());
    let bits = cols * i64::from(codec.0.format().storage_bits());
    let fits = bits % 8 == 0 && codes.shape().split_last() == Some((&(bits / 8), leading));
    if !fits || codes.dtype != DLDataType::U8 || codec.0.format().storage_bits() > 8 {
        return None;
    }
    call.run(|place| convert::encode(py, place, codec, x, codes))
}

#[pyfunction]
pub fn matmul_directly<'py>(
    x: &Object<'py>,
    q: Arrays<'py>,
    bias: Option<Object<'py>>,
    threads: &Object<'py>,
    out: &Object<'py>,
) -> Option<bool> {
    let mut call = Call::new(x, threads)?;
    let (input, y) = (values(call.read(x)?)?, values(call.write(out)?)?);
    let (&k, leading) = input.0.get().shape().split_last()?;
    let (&n, y_leading) = y.0.get().shape().split_last()?;
    if leading != y_leading || !q.has_shape(&[n, k]) {
        return None;
    }
    let bias = optional(&bias, |bias| {
        let Values(bias, format) = values(call.read(bias)?)?;
        (format == y.1 && bias.get().shape() == [n]).then_some(bias)
    })?;
    let layer = Layer(call.parts(&q, Call::read)?, bias, None);
    let &Tensor { device, rows, cols, .. } = input.0.get();
    let scratch = optional(&(device != Device::Cpu).then_some(x), |x| {
        call.scratch(x, Gpu::matmul_scratch_len(rows, cols).ok()?)
    })?;
    let scratch = scratch.as_ref().map(Py::get);
    call.run(|place| crate::matmul::matmul(x.py(), place, input, layer, y, scratch))
}
