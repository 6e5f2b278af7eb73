//! Taking a call's arrays from their library, and making new ones.

use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::slice;

use mxcast::FloatType;
use mxcast::call::{IndexKind, Indices, Memory, MemoryMut, Tensor};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyTuple;

use super::Call;
use crate::arguments::{dtype_name, name_of, value_type, wrong_type};
use crate::device::Place;
use crate::dlpack::{Export, Span};
use crate::error::{Result, refuse};
use crate::helpers::{self, Object};
use crate::shape::{Shape, product};

/// An array whose memory its call keeps alive.
pub struct Array<'call> {
    pub(super) what: &'static str,
    pub shape: Shape,
    pub(super) span: Span,
    call: PhantomData<&'call ()>,
}

impl Array<'_> {
    pub fn place(&self) -> Place {
        self.span.place
    }

    pub fn is_transposed(&self) -> bool {
        self.span.is_transposed
    }

    pub fn is_same_memory(&self, other: &Self) -> bool {
        let place =
            |span: Span| (span.place, span.start, span.bytes, span.stride, span.is_transposed);
        place(self.span) == place(other.span)
    }
}

/// What a call needs of an array's memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// To read it, with any gaps between its rows.
    Rows,
    /// To read a matrix by its rows or by its columns, whichever are contiguous.
    RowsOrColumns,
    Read,
    Write,
    /// To write all of an array that the call has made.
    Fill,
}

impl Access {
    fn takes(self, shape: &Shape, span: &Span) -> bool {
        match self {
            Self::RowsOrColumns => true,
            _ if span.is_transposed => false,
            _ => self == Self::Rows || span.stride == shape.as_matrix().1,
        }
    }
}

impl<'py> Call<'py> {
    pub fn owns(&self, object: &Object<'py>) -> Result<bool> {
        let class = object.get_type();
        Ok(helpers::FIND_LIBRARY.remembered(class.as_any(), object)?.is(&self.library))
    }

    pub fn dtype_of(&self, array: &Object<'py>, what: &str) -> Result<PyBackedStr> {
        if !array.get_type().is(self.like.get_type()) && !self.owns(array)? {
            let library = self.library.getattr("name")?;
            return wrong_type(array, what, format_args!("a {library} array too"));
        }
        name_of(&array.getattr(intern!(self.py(), "dtype"))?)
    }

    /// Takes an array of one of these types.
    pub fn array(
        &self,
        object: &Object<'py>,
        what: &'static str,
        dtypes: &[&str],
        access: Access,
    ) -> Result<Array<'_>> {
        let dtype = self.dtype_of(object, what)?;
        if !dtypes.contains(&&*dtype) {
            return refuse!(TypeError, "{what} must be {}, not {dtype}", dtypes.join(" or "));
        }
        self.import(object, what, &dtype, access)
    }

    /// Takes an array of float32, float16 or bfloat16.
    pub fn values(
        &self,
        object: &Object<'py>,
        what: &'static str,
        access: Access,
    ) -> Result<(Array<'_>, FloatType)> {
        let name = self.dtype_of(object, what)?;
        let dtype = value_type(&name)?;
        let is_read = matches!(access, Access::Rows | Access::Read);
        let found =
            self.import(object, what, &name, if is_read { Access::RowsOrColumns } else { access })?;
        let array = match found {
            array if access.takes(&array.shape, &array.span) => array,
            array if is_read && array.is_transposed() && array.place() == Place::Cpu => {
                self.dense_copy(&array, dtype)?
            }
            _ => self.import(object, what, &name, access)?,
        };
        Ok((array, dtype))
    }

    /// Copies a transposed matrix on the CPU, which the array libraries do several times as slowly. It
    /// takes one thread, since the call's `threads` is not read until its arrays are.
    fn dense_copy(&self, array: &Array<'_>, dtype: FloatType) -> Result<Array<'_>> {
        let (py, name, (rows, cols)) = (self.py(), dtype_name(dtype), array.shape.as_matrix());
        let arguments = (&self.like, array.shape.to_tuple(py)?, name);
        let object = self.library.call_method1(intern!(py, "empty"), arguments)?;
        let Some(copy) = self
            .in_place(&object, array.what, Access::Fill)?
            .filter(|copy| copy.place() == Place::Cpu)
        else {
            return refuse!(
                ValueError,
                "{} is on the CPU, and the other arrays are not",
                array.what
            );
        };
        let start = |span: Span| std::ptr::with_exposed_provenance_mut::<u8>(span.start);
        // SAFETY: the call keeps both arrays alive, and the copy is new, so nothing else has its memory.
        let (from, to) = unsafe {
            (
                slice::from_raw_parts(start(array.span), array.span.bytes),
                slice::from_raw_parts_mut(start(copy.span), copy.span.bytes),
            )
        };
        let (cpu, stride) = (crate::device::cpu(NonZeroUsize::MIN), array.span.stride);
        py.detach(|| cpu.transpose_into(&Tensor::strided(from, dtype, cols, rows, stride)?, to))?;
        Ok(copy)
    }

    /// Takes an array of the call's library, or has that library copy one whose memory will not do.
    pub fn import(
        &self,
        object: &Object<'py>,
        what: &'static str,
        dtype: &str,
        access: Access,
    ) -> Result<Array<'_>> {
        let py = self.py();
        if self.place.get() == Some(Place::Nowhere) {
            let shape = Shape::of(&object.getattr(intern!(py, "shape"))?)?;
            let (stride, bytes) =
                (shape.as_matrix().1, product(&[product(&shape), item_bytes(dtype)]));
            let span = Span {
                place: Place::Nowhere,
                start: 0,
                bytes,
                stride,
                is_transposed: false,
                is_writable: true,
            };
            return Ok(Array { what, shape, span, call: PhantomData });
        } else if let Some(array) = self.in_place(object, what, access)? {
            return Ok(array);
        }
        let copy = self.library.call_method1(intern!(py, "dense_copy"), (object,))?;
        if matches!(access, Access::Write | Access::Fill) {
            self.stand_ins.borrow_mut().push((object.clone(), copy.clone()));
        }
        let array = self.in_place(&copy, what, access)?;
        array.map_or_else(|| refuse!(ValueError, "a copy of {what} is not contiguous"), Ok)
    }

    fn in_place(
        &self,
        object: &Object<'py>,
        what: &'static str,
        access: Access,
    ) -> Result<Option<Array<'_>>> {
        let quickly = |table| Export::of_tensor(table, object, access == Access::Fill);
        let plain = self.exchange.as_ref().map(quickly).transpose()?.flatten();
        let export = match plain {
            Some(export) => export,
            None => {
                match self.library.call_method1(intern!(self.py(), "export"), (object, what))? {
                    capsule if capsule.is_none() => return Ok(None),
                    capsule => Export::of_capsule(&capsule)?,
                }
            }
        };
        let (shape, span) = export.describe()?;
        let Some(span) = span.filter(|span| access.takes(&shape, span)) else { return Ok(None) };
        if object.is(&self.like) {
            self.stream.set(export.stream);
        }
        self.owners.borrow_mut().push(export.owner);
        Ok(Some(Array { what, shape, span, call: PhantomData }))
    }

    /// Has the library check that it lets the caller's arrays change, and note that they will.
    pub fn prepare_to_write(&self, outs: &[Object<'py>]) -> Result<()> {
        if self.place.get() != Some(Place::Nowhere) {
            let outs = PyTuple::new(self.py(), outs)?;
            self.library.call_method1(intern!(self.py(), "prepare_to_write"), (outs,))?;
        }
        Ok(())
    }

    pub fn new_array(&self, shape: &Shape, dtype: &str) -> Result<(Object<'py>, MemoryMut<'_>)> {
        let arguments = (&self.like, shape.to_tuple(self.py())?, dtype);
        let object = self.library.call_method1(intern!(self.py(), "empty"), arguments)?;
        let memory = self.write(&self.import(&object, "the result", dtype, Access::Fill)?)?;
        Ok((object, memory))
    }

    /// Takes `out`, if it is given, which must be of one of these types.
    pub fn given_output(&self, dtypes: &[&str]) -> Result<Option<(Object<'py>, Array<'_>)>> {
        let Some(out) = self.take("out") else { return Ok(None) };
        self.take_output(out, dtypes).map(Some)
    }

    fn take_output(&self, out: Object<'py>, dtypes: &[&str]) -> Result<(Object<'py>, Array<'_>)> {
        self.dtype_of(&out, "out")?;
        self.prepare_to_write(slice::from_ref(&out))?;
        self.array(&out, "out", dtypes, Access::Write).map(|array| (out, array))
    }

    /// The given output, or else a new array.
    pub fn output(
        &self,
        given: Option<(Object<'py>, Array<'_>)>,
        shape: &Shape,
        dtype: &str,
    ) -> Result<(Object<'py>, MemoryMut<'_>)> {
        let Some((out, array)) = given else { return self.new_array(shape, dtype) };
        array.shape.check_is(shape, "out")?;
        Ok((out, self.write(&array)?))
    }

    /// An output whose type is the argument `dtype`, or else that of `out`, or else the default.
    pub fn values_output(
        &self,
        shape: &Shape,
        default: impl FnOnce() -> Result<FloatType>,
    ) -> Result<(Object<'py>, MemoryMut<'_>, FloatType)> {
        let out = self.take("out");
        let dtype = match (self.take("dtype"), &out) {
            (Some(kind), _) => value_type(&name_of(&kind)?),
            (_, Some(out)) => value_type(&self.dtype_of(out, "out")?),
            _ => default(),
        }?;
        let given = out.map(|out| self.take_output(out, &[dtype_name(dtype)])).transpose()?;
        self.output(given, shape, dtype_name(dtype)).map(|(out, memory)| (out, memory, dtype))
    }

    /// The matrix that the memory holds, which is the array's transpose if that [is
    /// transposed](Array::is_transposed).
    pub fn matrix(&self, array: &Array<'_>, dtype: FloatType) -> Result<Tensor<Memory<'_>>> {
        let (rows, cols) = array.shape.as_matrix();
        let (rows, cols) = if array.is_transposed() { (cols, rows) } else { (rows, cols) };
        Ok(Tensor::strided(self.read(array)?, dtype, rows, cols, array.span.stride)?)
    }

    pub fn indices(&self, key: &'static str) -> Result<Option<(Shape, Indices<Memory<'_>>)>> {
        let Some(object) = self.take(key) else { return Ok(None) };
        let array = self.array(&object, key, &["int32", "int64"], Access::Read)?;
        let is_wide = array.span.bytes > 4 * product(&array.shape);
        let kind = if is_wide { IndexKind::I64 } else { IndexKind::I32 };
        let indices = Indices::new(self.read(&array)?, kind)?;
        Ok(Some((array.shape, indices)))
    }
}

/// The size of an item, for the types that operations take.
fn item_bytes(dtype: &str) -> usize {
    match dtype {
        "int64" | "uint64" | "float64" => 8,
        "int32" | "float32" => 4,
        "float16" | "bfloat16" => 2,
        _ => 1,
    }
}
