//! Placing tensors in a GGUF file.

use super::{Content, Draft, PlannedFile};
use crate::Result;
use crate::container::Entry;
use crate::container::gguf::{Header, Metadata};
use crate::convert::plan::Step;

impl Draft {
    /// One file, with the tensors in the source's order.
    pub(super) fn add_gguf(&mut self, steps: &[Step<'_>], metadata: Metadata) -> Result<()> {
        let mut order: Vec<_> = (0..steps.len()).collect();
        order.sort_by_key(|&index| steps[index].source.place());
        let (alignment, mut end, mut entries) = (metadata.alignment()?, 0, Vec::new());
        for index in order {
            let step = &steps[index];
            for part in 0..step.part_count() {
                let ((dtype, shape), bytes) =
                    (step.part_type_and_shape(part), step.part_bytes(part)?);
                let name = step.part_name(part).into();
                entries.push(Entry { name, dtype, shape: shape.into(), start: end, bytes });
                self.offsets[self.places[index].1 + part] = end;
                end += bytes.next_multiple_of(alignment);
            }
        }
        let header = Header { metadata, entries }.to_bytes()?;
        let bytes = header.len() as u64 + end;
        self.files.push(PlannedFile { name: "".into(), bytes, content: Content::Gguf(header) });
        Ok(())
    }
}
