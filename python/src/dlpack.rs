//! Where an array's elements are, as DLPack tells.

use dlpark::DlpackFlags;
use dlpark::ffi::{DLDevice, DLDeviceType};
use dlpark::python::consumer::exchange::ExchangeApi;
use dlpark::python::{ImportedDlpack, from_dlpack};
use pyo3::intern;
use pyo3::prelude::*;

use crate::device::Place;
use crate::error::{Result, ValueError, refuse};
use crate::helpers::{self, Object};
use crate::shape::Shape;

/// An array as a matrix whose columns are its last axis.
#[derive(Clone, Copy)]
pub struct Span {
    pub place: Place,
    pub start: usize,
    /// From the first element to the end of the last.
    pub bytes: usize,
    /// In elements, from the start of a row to the start of the next.
    pub stride: usize,
    /// Whether the memory holds the matrix's transpose. The stride is then that of the columns.
    pub is_transposed: bool,
    pub is_writable: bool,
}

/// An array's memory, which lives as long as this.
pub struct Export {
    pub owner: ImportedDlpack,
    /// The library's current stream, if it came with the array.
    pub stream: Option<usize>,
}

impl Export {
    pub fn of_capsule(capsule: &Object<'_>) -> Result<Self> {
        Ok(Self { owner: from_dlpack(capsule.as_borrowed(), None, None)?, stream: None })
    }

    /// By DLPack's table of C functions, which saves making a capsule. `None` for any tensor about which
    /// PyTorch's `Library` may have something to say. It has nothing about one that it has just made.
    pub fn of_tensor(
        table: &ExchangeApi,
        tensor: &Object<'_>,
        is_new: bool,
    ) -> Result<Option<Self>> {
        let (py, class) = (tensor.py(), tensor.get_type());
        let is_plain = class.is(helpers::TENSOR.get(py)?) || class.is(helpers::PARAMETER.get(py)?);
        let is_unusual = || {
            PyResult::Ok(
                tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()?
                    || tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()?
                        && helpers::IS_GRAD_ENABLED.get(py)?.call0()?.is_truthy()?,
            )
        };
        if !is_plain || !is_new && is_unusual()? {
            return Ok(None);
        }
        Ok(table.import_managed_no_sync(tensor.as_borrowed()).ok().map(|imported| {
            let (managed, stream) = imported.into_parts();
            let stream = Some(stream.expose_provenance());
            Self { owner: ImportedDlpack::Versioned(managed), stream }
        }))
    }

    /// The span is `None` unless the rows, or a matrix's columns, are contiguous, aligned and evenly spaced.
    pub fn describe(&self) -> Result<(Shape, Option<Span>)> {
        let invalid = |error: dlpark::tensor::Error| ValueError::new_err(error.to_string());
        let array = self.owner.validate().map_err(invalid)?;
        let shape = Shape::from_iter(array.shape().iter().map(|&len| len as usize));
        let (place, (rows, cols)) = (place_of(array.device())?, shape.as_matrix());
        let is_writable = !self.owner.flags().contains(DlpackFlags::READ_ONLY);
        if array.num_elements() == 0 {
            return Ok((
                shape,
                Some(Span {
                    place,
                    start: 0,
                    bytes: 0,
                    stride: cols,
                    is_transposed: false,
                    is_writable,
                }),
            ));
        } else if array.data_ptr().is_null() {
            return refuse!(ValueError, "the array has no memory of its own");
        }
        let item_bytes = usize::from(array.dtype().bits) * usize::from(array.dtype().lanes) / 8;
        let start = array.data_ptr().expose_provenance() + array.byte_offset() as usize;
        let strides = array.strides_or_compact().map_err(invalid)?;
        let by_columns = || match (array.shape(), &*strides) {
            (&[rows, cols], &[down, across]) => {
                Some((row_stride(&[cols, rows], &[across, down])?, true))
            }
            _ => None,
        };
        let found =
            row_stride(array.shape(), &strides).map(|stride| (stride, false)).or_else(by_columns);
        let span =
            found.filter(|_| start.is_multiple_of(item_bytes)).map(|(stride, is_transposed)| {
                let (runs, len) = if is_transposed { (cols, rows) } else { (rows, cols) };
                let bytes = ((runs - 1) * stride + len) * item_bytes;
                Span { place, start, bytes, stride, is_transposed, is_writable }
            });
        Ok((shape, span))
    }
}

fn place_of(device: DLDevice) -> Result<Place> {
    match (device.device_type, usize::try_from(device.device_id)) {
        (DLDeviceType::CPU | DLDeviceType::CUDAHOST, _) => Ok(Place::Cpu),
        (DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED, Ok(ordinal)) => Ok(Place::Cuda(ordinal)),
        (DLDeviceType(kind), _) => refuse!(
            ValueError,
            "arrays must be on the CPU or a CUDA device, not DLPack's device type {kind}"
        ),
    }
}

/// The one stride that all the axes before the last amount to, if rows are contiguous and apart. An
/// axis of length 1 may have any stride.
fn row_stride(shape: &[i64], strides: &[i64]) -> Option<usize> {
    let mut axes = shape.iter().copied().zip(strides.iter().copied()).rev();
    let (cols, step) = axes.next().unwrap_or((1, 1));
    let mut axes = axes.filter(|&(len, _)| len > 1).peekable();
    let stride = axes.peek().map_or(cols, |&(_, stride)| stride);
    axes.try_fold(stride, |expected, (len, given)| {
        expected.checked_mul(len).filter(|_| given == expected)
    })?;
    ((cols == 1 || step == 1) && stride >= cols).then_some(stride as usize)
}
