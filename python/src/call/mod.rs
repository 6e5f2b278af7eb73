//! One call: it takes arrays from their library, makes new ones there, and runs an operation on them.

mod arrays;
mod loans;

use std::cell::{Cell, RefCell};
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::ptr;

use dlpark::python::ImportedDlpack;
use dlpark::python::consumer::exchange::ExchangeApi;
use mxcast::call::{Device, Memory, MemoryMut, Op, Output};
use mxcast::cuda::{ForeignStream, OnStream};
use pyo3::intern;
use pyo3::prelude::*;
use smallvec::SmallVec;

pub use self::arrays::{Access, Array};
use self::loans::Loan;
use crate::arguments::Arguments;
use crate::device::{self, Place};
use crate::error::{Result, refuse};
use crate::helpers::{self, Object};
use crate::shape::Shape;

pub struct Call<'py> {
    arguments: Arguments<'py>,
    /// The array whose library and device the call has.
    like: Object<'py>,
    library: Object<'py>,
    /// PyTorch's functions for exporting a tensor.
    exchange: Option<ExchangeApi>,
    /// The place of the first array to be lent.
    place: Cell<Option<Place>>,
    stream: Cell<Option<usize>>,
    owners: RefCell<SmallVec<[ImportedDlpack; 8]>>,
    loans: RefCell<SmallVec<[Loan; 8]>>,
    /// Each output that cannot be written where it is, and the copy that is written in its place.
    stand_ins: RefCell<Vec<(Object<'py>, Object<'py>)>>,
}

impl<'py> Deref for Call<'py> {
    type Target = Arguments<'py>;

    fn deref(&self) -> &Arguments<'py> {
        &self.arguments
    }
}

impl<'py> Call<'py> {
    /// A call that does not `run` makes every check that it can from shapes and types, and makes its outputs.
    pub fn new(arguments: Arguments<'py>, like: &Object<'py>, runs: bool) -> Result<Self> {
        let library = helpers::FIND_LIBRARY.remembered(like.get_type().as_any(), like)?;
        if library.is_none() {
            let found = like.get_type().name()?;
            return refuse!(TypeError, "expected a NumPy, PyTorch, JAX or CuPy array, not {found}");
        }
        let is_pytorch = library.getattr(intern!(like.py(), "name"))?.extract::<&str>()? == "torch";
        Ok(Self {
            arguments,
            like: like.clone(),
            exchange: if is_pytorch { ExchangeApi::from_object(like.as_borrowed())? } else { None },
            library,
            place: Cell::new((!runs).then_some(Place::Nowhere)),
            stream: Cell::new(None),
            owners: RefCell::default(),
            loans: RefCell::default(),
            stand_ins: RefCell::default(),
        })
    }

    pub fn py(&self) -> Python<'py> {
        self.like.py()
    }

    /// An array must have been lent.
    pub fn place(&self) -> Place {
        self.place.get().unwrap_or(Place::Cpu)
    }

    pub fn draw_seed(&self, by_value: bool) -> Result<Object<'py>> {
        Ok(self.library.call_method1(intern!(self.py(), "draw_seed"), (&self.like, by_value))?)
    }

    pub fn is_capturing(&self) -> Result<bool> {
        let Place::Cuda(ordinal) = self.place() else { return Ok(false) };
        let (stream, _) = self.stream()?;
        Ok(device::gpu(self.py(), ordinal, &stream)?.is_capturing(&stream)?)
    }

    /// The library's current stream, and whether it has one to offer. If not, this is the default stream.
    fn stream(&self) -> Result<(ForeignStream, bool)> {
        let ask = || self.library.call_method1(intern!(self.py(), "stream"), (&self.like,));
        let handle = self.stream.get().map_or_else(|| ask()?.extract(), |known| Ok(Some(known)))?;
        let raw = ptr::with_exposed_provenance_mut(handle.unwrap_or(0));
        // SAFETY: a library keeps its current stream alive, and the default one never ends.
        Ok((unsafe { ForeignStream::new(raw) }, handle.is_some()))
    }

    pub fn run(&self, op: &Op<Memory<'_>>, out: Output<MemoryMut<'_>>) -> Result<()> {
        let scratch = match self.place() {
            Place::Cpu => None,
            Place::Nowhere => op.outputs().map(|_| None)?,
            Place::Cuda(ordinal) => {
                let (stream, _) = self.stream()?;
                let gpu = device::gpu(self.py(), ordinal, &stream)?;
                let bytes = OnStream { gpu, stream }.scratch_len(op)?;
                let new = || self.new_array(&Shape::from_iter([bytes]), "uint8");
                (bytes > 0).then(new).transpose()?.map(|(_, memory)| memory)
            }
        };
        self.on_device(|device| device.run(op, out, scratch))
    }

    /// Does the call's work without the GIL, once all its arguments have been taken.
    pub fn on_device(
        &self,
        work: impl FnOnce(&dyn Device) -> mxcast::Result<()> + Send,
    ) -> Result<()> {
        let threads = self.take("threads").map(|count| count.extract::<i64>()).transpose()?;
        let threads = threads.map_or(usize::MAX, |count| count.try_into().unwrap_or(0));
        let Some(threads) = NonZeroUsize::new(threads) else {
            return refuse!(ValueError, "threads must be at least 1");
        };
        self.finish()?;
        match self.place() {
            Place::Nowhere => {}
            Place::Cpu => self.py().detach(|| work(&device::cpu(threads)))?,
            Place::Cuda(ordinal) => {
                let (stream, is_ordered) = self.stream()?;
                let device = OnStream { gpu: device::gpu(self.py(), ordinal, &stream)?, stream };
                self.py().detach(|| {
                    let queued = work(&device);
                    if is_ordered { queued } else { device.gpu.synchronize(&stream).and(queued) }
                })?;
            }
        }
        for (out, stand_in) in self.stand_ins.take() {
            self.library.call_method1(intern!(self.py(), "assign"), (out, stand_in))?;
        }
        Ok(())
    }
}
