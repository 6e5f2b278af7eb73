//! An array's memory, as DLPack describes it.

use std::fmt;
use std::ops::Range;

use dlpark::DlpackFlags;
use dlpark::ffi::{DLDataType, DLDevice, DLDeviceType};
use dlpark::python::{ImportedDlpack, from_dlpack};
use pyo3::prelude::*;

use crate::error::{Result, value_error};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Device {
    Cpu,
    Cuda(usize),
}

impl Device {
    fn of(device: DLDevice) -> Result<Self> {
        match (device.device_type, usize::try_from(device.device_id)) {
            (DLDeviceType::CPU | DLDeviceType::CUDAHOST, _) => Ok(Self::Cpu),
            (DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED, Ok(ordinal)) => {
                Ok(Self::Cuda(ordinal))
            }
            (DLDeviceType(kind), _) => Err(value_error(format!(
                "arrays must be on the CPU or a CUDA device, not DLPack's device type {kind}"
            ))),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => write!(f, "the CPU"),
            Self::Cuda(ordinal) => write!(f, "CUDA device {ordinal}"),
        }
    }
}

/// An array as a matrix whose columns are its last axis. It keeps the memory alive.
#[pyclass(frozen, module = "mxcast._native")]
pub struct Tensor {
    owner: ImportedDlpack,
    pub device: Device,
    pub dtype: DLDataType,
    pub rows: usize,
    pub cols: usize,
    pub item_bytes: usize,
    /// `None` if the array must be copied before the library can take it.
    pub memory: Option<Memory>,
}

pub struct Memory {
    /// From the first element to the end of the last.
    pub addresses: Range<usize>,
    /// In elements, from the start of a row to the start of the next.
    pub stride: usize,
}

#[pymethods]
impl Tensor {
    #[new]
    fn new(capsule: &Bound<'_, PyAny>) -> Result<Self> {
        Self::of(from_dlpack(capsule.as_borrowed(), None, None)?)
    }

    /// Whether the rows are contiguous, aligned, and evenly spaced.
    #[getter]
    fn is_matrix(&self) -> bool {
        self.memory.is_some()
    }

    /// Whether, besides, there are no gaps between them.
    #[getter]
    pub fn is_dense(&self) -> bool {
        self.memory.as_ref().is_some_and(|memory| memory.stride == self.cols)
    }

    #[getter]
    fn is_cuda(&self) -> bool {
        self.device != Device::Cpu
    }
}

impl Tensor {
    pub fn of(owner: ImportedDlpack) -> Result<Self> {
        let invalid = |error: dlpark::tensor::Error| value_error(error.to_string());
        let array = owner.validate().map_err(invalid)?;
        let device = Device::of(array.device())?;
        let item_bytes = usize::from(array.dtype().bits / 8) * usize::from(array.dtype().lanes);
        let cols = array.shape().last().map_or(1, |&len| len as usize);
        let leading = array.shape().iter().rev().skip(1);
        let rows = leading.fold(1, |rows: usize, &len| rows.saturating_mul(len as usize));

        let memory = if array.num_elements() == 0 {
            Some(Memory { addresses: 0..0, stride: cols })
        } else if array.data_ptr().is_null() {
            return Err(value_error("the array has no memory of its own"));
        } else {
            let start = array.data_ptr().expose_provenance() + array.byte_offset() as usize;
            row_stride(array.shape(), &array.strides_or_compact().map_err(invalid)?)
                .filter(|_| start.is_multiple_of(item_bytes))
                .map(|stride| {
                    let bytes = ((rows - 1) * stride + cols) * item_bytes;
                    Memory { addresses: start..start + bytes, stride }
                })
        };
        let dtype = array.dtype();
        Ok(Self { owner, device, dtype, rows, cols, item_bytes, memory })
    }

    pub fn shape(&self) -> &[i64] {
        self.owner.validate().expect("it was valid when it came, and is ours").shape()
    }

    pub fn is_writable(&self) -> bool {
        !self.owner.flags().contains(DlpackFlags::READ_ONLY)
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
