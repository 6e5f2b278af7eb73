//! The stored tensors that a step writes. They are each unit's codes, scales and global scale, and then
//! each unit's scale for activations; or in GGUF, the blocks alone.

use crate::convert::plan::{Action, Step};
use crate::form::Form;
use crate::read::container::bytes_of;
use crate::{Dtype, Result};

impl Step<'_> {
    pub fn part_count(&self) -> usize {
        self.input_scale_parts().end
    }

    /// The parts that hold `input_scale`, which are the last.
    pub fn input_scale_parts(&self) -> std::ops::Range<usize> {
        let (units, of_weights) = match &self.form {
            _ if self.action == Action::Drop => (0, 0),
            Form::Plain(_) => (0, 1),
            Form::Quantized(to) if to.is_gguf() => (0, 1),
            Form::Quantized(to) => {
                let units = to.units(&self.source.shape).count;
                (units, units * to.parts_per_unit())
            }
        };
        of_weights..of_weights + self.input_scale.map_or(0, |_| units)
    }

    pub fn part_name(&self, part: usize) -> String {
        let name = &*self.source.name;
        match (&self.form, part.checked_sub(self.input_scale_parts().start)) {
            (Form::Plain(_), _) => name.to_owned(),
            (Form::Quantized(to), _) if to.is_gguf() => name.to_owned(),
            (Form::Quantized(to), Some(unit)) => {
                to.unit_name(name, unit).trim_end_matches("weight").to_owned()
                    + "input_global_scale"
            }
            (Form::Quantized(to), None) => {
                let (unit, part) = (part / to.parts_per_unit(), part % to.parts_per_unit());
                to.unit_name(name, unit) + to.part(&self.source.shape, part).0
            }
        }
    }

    pub fn part_type_and_shape(&self, part: usize) -> (Dtype, Vec<usize>) {
        let shape = &self.source.shape;
        match &self.form {
            Form::Plain(dtype) => (*dtype, shape.to_vec()),
            Form::Quantized(to) if to.is_gguf() => (Dtype::in_ggml(to.scheme), shape.to_vec()),
            _ if self.input_scale.is_some() && self.input_scale_parts().contains(&part) => {
                (Dtype::F32, vec![1])
            }
            Form::Quantized(to) => {
                let (_, dtype, shape) = to.part(shape, part % to.parts_per_unit());
                (dtype, shape)
            }
        }
    }

    pub fn part_bytes(&self, part: usize) -> Result<u64> {
        let (dtype, shape) = self.part_type_and_shape(part);
        bytes_of(&self.source.name, dtype, &shape)
    }
}
