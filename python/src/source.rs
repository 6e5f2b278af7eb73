//! How a matrix is to be quantized, as far as arrays say so.

use mxcast::cuda::{DeviceMatrix, DeviceView};
use mxcast::{Matrix, Value};
use pyo3::prelude::*;

use crate::borrow::Lender;
use crate::error::{Result, value_error};
use crate::tensor::Tensor;

/// Only a GPU takes the last four.
#[derive(Default, FromPyObject)]
pub struct Source {
    matrices: Option<usize>,
    group_ends: Option<Py<Tensor>>,
    importance: Option<Py<Tensor>>,
    pub global_scale: Option<Py<Tensor>>,
    global_amax: Option<Py<Tensor>>,
    seed: Option<Py<Tensor>>,
    seed_offset: Option<Py<Tensor>>,
}

/// A [`Source`]'s arrays on a GPU.
pub struct OnDevice<'a> {
    matrices: Option<usize>,
    group_ends: Option<DeviceView<'a, i32>>,
    importance: Option<DeviceView<'a, f32>>,
    global: [Option<DeviceView<'a, f32>>; 2],
    seed: [Option<DeviceView<'a, u64>>; 2],
}

impl Source {
    /// Whether it says anything that only a `Matrix` can hold.
    pub fn needs_matrix(&self) -> bool {
        self.matrices.is_some() || self.group_ends.is_some() || self.importance.is_some()
    }

    pub fn on_host<'a, T: Value>(
        &'a self,
        lender: &mut Lender,
        matrix: Matrix<'a, T>,
    ) -> Result<Matrix<'a, T>> {
        if [&self.global_scale, &self.global_amax, &self.seed, &self.seed_offset]
            .iter()
            .any(|each| each.is_some())
        {
            return Err(value_error("the CPU takes a scale and a seed by value"));
        }
        let matrix = match (self.matrices, &self.group_ends) {
            (Some(count), _) => matrix.stacked(count)?,
            (_, Some(ends)) => {
                matrix.group_ends(lender.input(ends.get(), "group_ends")?.host()?)?
            }
            _ => matrix,
        };
        Ok(match &self.importance {
            Some(array) => matrix.importance(lender.input(array.get(), "importance")?.host()?)?,
            None => matrix,
        })
    }

    pub fn on_device<'a>(&'a self, lender: &mut Lender) -> Result<OnDevice<'a>> {
        fn view<'a, T: bytemuck::Pod>(
            lender: &mut Lender,
            array: &'a Option<Py<Tensor>>,
            what: &'static str,
        ) -> Result<Option<DeviceView<'a, T>>> {
            array.as_ref().map(|array| lender.input(array.get(), what)?.device()).transpose()
        }
        Ok(OnDevice {
            matrices: self.matrices,
            group_ends: view(lender, &self.group_ends, "group_ends")?,
            importance: view(lender, &self.importance, "importance")?,
            global: [
                view(lender, &self.global_scale, "the given scale")?,
                view(lender, &self.global_amax, "the given scale")?,
            ],
            seed: [
                view(lender, &self.seed, "the seed")?,
                view(lender, &self.seed_offset, "seed_offset")?,
            ],
        })
    }
}

impl OnDevice<'_> {
    pub fn describe<'a, T: Value>(
        &'a self,
        matrix: DeviceMatrix<'a, T>,
    ) -> Result<DeviceMatrix<'a, T>> {
        let ([scale, amax], [seed, offset]) = (&self.global, &self.seed);
        let matrix = self.matrices.map_or(Ok(matrix), |count| matrix.stacked(count))?;
        let matrix = self.group_ends.as_ref().map_or(matrix, |ends| matrix.group_ends(ends));
        let matrix = self.importance.iter().try_fold(matrix, DeviceMatrix::importance)?;
        let matrix = scale.iter().try_fold(matrix, DeviceMatrix::global_scale)?;
        let matrix = amax.iter().try_fold(matrix, DeviceMatrix::global_scale_for)?;
        let matrix = seed.iter().try_fold(matrix, DeviceMatrix::seed)?;
        Ok(offset.iter().try_fold(matrix, DeviceMatrix::seed_offset)?)
    }
}
