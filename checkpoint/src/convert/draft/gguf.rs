//! Placing tensors in a GGUF file, and what its metadata must then say to llama.cpp.

use std::collections::BTreeMap;

use mxcast::Scheme;

use super::{Content, Draft, PlannedFile};
use crate::convert::plan::{Action, Step};
use crate::form::{Form, elements};
use crate::read::container::Entry;
use crate::read::container::gguf::{Header, Metadata};
use crate::read::convention::ggml;
use crate::{Activations, FloatType, Result};

const FILE_TYPE: &str = "general.file_type";
const QUANTIZATION_VERSION: &str = "general.quantization_version";
/// Arrays of one length: tensors' names, and whether each may take 4-bit activations.
const EXTRA: &str = "general.tensor_extra.";
const EXTRA_NAMES: &str = "general.tensor_extra.name";
const EXTRA_A4: &str = "general.tensor_extra.prec_a4";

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

/// The metadata of the file that these steps write.
pub fn metadata_for(source: &Metadata, steps: &[Step<'_>], activations: Activations) -> Metadata {
    let (mut metadata, recorded) = (source.clone(), ggml::recorded_sources(source));
    let steps = steps.iter().filter(|step| step.action != Action::Drop);
    let mut by_type = BTreeMap::<_, u128>::new();
    for step in steps.clone() {
        *by_type.entry(file_type(&step.form)).or_default() += elements(&step.source.shape) as u128;
    }
    // Any FP4 names the file, as in llama.cpp's own converter. Otherwise the commonest type does.
    let is_fp4 = |number: &Option<u32>| matches!(number, Some(38 | 39));
    let main = by_type.into_iter().max_by_key(|(number, elements)| (is_fp4(number), *elements));
    if let Some((Some(number), _)) = main {
        metadata.set_u32(FILE_TYPE, number);
    }
    let sources = steps.clone().map(|step| {
        let name = &*step.source.name;
        (
            name,
            match step.action {
                Action::ToQ8 { from, .. } => Some(from),
                _ if step.form.is_q8() => recorded.get(name).copied(),
                _ => step.form.encoding().map(|to| to.original),
            },
        )
    });
    ggml::record_sources(&mut metadata, sources.clone());

    let quantized = steps.filter(|step| step.form.scheme().is_some());
    let quantized: Vec<_> = quantized.map(|step| &*step.source.name).collect();
    if sources.clone().any(|(_, from)| from.is_some())
        && metadata.number(QUANTIZATION_VERSION).is_none()
    {
        metadata.set_u32(QUANTIZATION_VERSION, 2);
    }
    // Another array would no longer line up with the names.
    if source.keys().all(|key| !key.starts_with(EXTRA) || [EXTRA_NAMES, EXTRA_A4].contains(&key)) {
        metadata.remove(EXTRA_NAMES);
        metadata.remove(EXTRA_A4);
        if !quantized.is_empty() && activations != Activations::Dynamic {
            metadata.set_strings(EXTRA_NAMES, &quantized);
            metadata.set_bools(EXTRA_A4, &vec![false; quantized.len()]);
        }
    }
    metadata
}

/// llama.cpp's number for a file that is mostly of this form.
fn file_type(form: &Form) -> Option<u32> {
    if form.is_q8() {
        return Some(7);
    }
    Some(match (form.scheme(), form.float()?) {
        (Some(Scheme::Mxfp4), _) => 38,
        (Some(_), _) => 39,
        (None, FloatType::F32) => 0,
        (None, FloatType::F16) => 1,
        (None, FloatType::Bf16) => 32,
    })
}
