//! Other tools' quantized tensors, known by their names, types and shapes. docs/files.md lists them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use mxcast::{Format, Scheme};
use safetensors::Dtype;

use super::header::Stored;
use super::open::Part;
use super::{CODES, Form, Origin, SCALES, Tensor, ending_in};
use crate::dtype::Wide;
use crate::model::{Config, Granularity};

/// A tensor's name, the tensor, and its parts.
pub type Found = (String, Tensor, Vec<Part>);

/// What a model's config adds to its tensors' shapes, which alone can fit two schemes.
pub struct Hints {
    original: Wide,
    declared: Option<Vec<Granularity>>,
}

impl Hints {
    pub fn of(config: Option<&Config>) -> Self {
        Self {
            original: config.and_then(Config::dtype).unwrap_or(Wide::Bf16),
            declared: config.and_then(crate::model::declared_granularities),
        }
    }

    fn admits(&self, scheme: Scheme) -> bool {
        let granularity = (scheme.element_bits(), scheme.block_shape());
        self.declared.as_ref().is_none_or(|declared| declared.contains(&granularity))
    }
}

/// One tool's names for the parts of a tensor, and the schemes that they can stand for.
struct Naming {
    origin: Origin,
    codes: (&'static str, Dtype),
    scales: &'static str,
    global_scale: Option<&'static str>,
    schemes: &'static [Scheme],
}

const E4M3_SCHEMES: &[Scheme] = &[
    Scheme::Mxfp8E4m3,
    Scheme::Fp8Tensor,
    Scheme::Fp8Row,
    Scheme::Fp8Tile128x128,
    Scheme::Fp8Tile1x128,
];
const E5M2_SCHEMES: &[Scheme] = &[
    Scheme::Mxfp8E5m2,
    Scheme::Fp8E5m2Tensor,
    Scheme::Fp8E5m2Row,
    Scheme::Fp8E5m2Tile128x128,
    Scheme::Fp8E5m2Tile1x128,
];

const NAMINGS: [Naming; 7] = {
    use Dtype::{F8_E4M3, F8_E5M2, U8};
    use Origin::{CompressedTensors, DeepSeek, GptOss, ModelOpt};
    use Scheme::{Mxfp4, Mxfp6E2m3, Nvfp4, Nvfp4CompressedTensors};
    const fn naming(
        origin: Origin,
        codes: (&'static str, Dtype),
        scales: &'static str,
        global_scale: Option<&'static str>,
        schemes: &'static [Scheme],
    ) -> Naming {
        Naming { origin, codes, scales, global_scale, schemes }
    }
    let (packed, divisor) = (("_packed", U8), Some("_global_scale"));
    [
        naming(CompressedTensors, packed, "_scale", divisor, &[Nvfp4CompressedTensors]),
        naming(CompressedTensors, packed, "_scale", None, &[Mxfp4, Mxfp6E2m3]),
        naming(CompressedTensors, ("", F8_E4M3), "_scale", None, E4M3_SCHEMES),
        naming(CompressedTensors, ("", F8_E5M2), "_scale", None, E5M2_SCHEMES),
        // Its global scale multiplies, as torchao's does.
        naming(ModelOpt, ("", U8), "_scale", Some("_scale_2"), &[Nvfp4]),
        // For all its name, this scale multiplies too.
        naming(DeepSeek, ("", F8_E4M3), "_scale_inv", None, E4M3_SCHEMES),
        naming(GptOss, ("_blocks", U8), "_scales", None, &[Mxfp4]),
    ]
};

/// If `scales` names the scales of a quantized tensor, takes its parts out of `unclaimed`.
pub fn claim(
    scales: &str,
    unclaimed: &mut BTreeMap<String, Part>,
    hints: &Hints,
) -> Result<Option<Found>> {
    let found = NAMINGS.iter().find_map(|naming| {
        let name = scales.strip_suffix(naming.scales)?;
        let suffixes = [naming.codes.0, naming.scales].into_iter().chain(naming.global_scale);
        let parts: Vec<_> = suffixes
            .map(|suffix| unclaimed.get(&format!("{name}{suffix}")).cloned())
            .collect::<Option<_>>()?;
        (parts[CODES].entry.stored.dtype == naming.codes.1).then_some((naming, name, parts))
    });
    let Some((naming, name, parts)) = found else { return Ok(None) };
    let schemes: Vec<_> = naming.schemes.iter().filter(|&&scheme| hints.admits(scheme)).collect();
    let [codes, scales] = [CODES, SCALES].map(|part| &parts[part].entry.stored);
    ensure!(
        (naming.codes.0, naming.global_scale, scales.dtype) != ("_packed", None, Dtype::F8_E4M3),
        "tensor {} has the type of NVFP4's scales, but {name}_global_scale is missing",
        scales.name
    );
    if schemes.is_empty() {
        return Ok(None);
    }
    if let Some(Stored { name, dtype, shape }) = parts.get(2).map(|part| &part.entry.stored) {
        ensure!(
            *dtype == Dtype::F32 && is_one_element(shape),
            "tensor {name} is {dtype} {shape:?}, but a global scale is one F32"
        );
    }

    let mut expected = Vec::new();
    for &scheme in schemes {
        let Some(shape) = decoded_shape(scheme, naming.origin, &codes.shape) else { continue };
        let form = Form::Quantized { scheme, original: hints.original, origin: naming.origin };
        let mut tensor = Tensor { shape, form };
        let usual = tensor.stored(name).with_context(|| format!("tensor {name}"))?.remove(SCALES);
        if has_scale_type(scheme, scales.dtype) && has_scale_shape(&tensor, &usual, scales) {
            if tensor.is_transposed() {
                tensor.shape.swap(1, 2);
            }
            for part in &parts {
                unclaimed.remove(&part.entry.stored.name);
            }
            return Ok(Some((name.to_owned(), tensor, parts)));
        }
        expected.push(format!("{} {:?} for {scheme}", usual.dtype, usual.shape));
    }
    let [codes, scales] = [codes, scales]
        .map(|Stored { name, dtype, shape }| format!("tensor {name} is {dtype} {shape:?}"));
    ensure!(!expected.is_empty(), "{codes}, which is not whole blocks of codes");
    bail!("{scales}, but {codes}, so its scales must be {}", expected.join(", or "))
}

/// The shape of the values, in the order of their codes.
fn decoded_shape(scheme: Scheme, origin: Origin, codes: &[usize]) -> Option<Vec<usize>> {
    let (shape, row_bytes) = match (origin, codes) {
        (Origin::GptOss, [.., blocks, 16]) => (&codes[..codes.len() - 1], blocks.checked_mul(16)?),
        (Origin::GptOss, _) => return None,
        _ => (codes, *codes.last()?),
    };
    let (bits, width) = (row_bytes.checked_mul(8)?, scheme.element_bits() as usize);
    let block = match scheme.block_shape() {
        (_, Some(block)) if scheme.scale_format() != Format::F32 => block,
        _ => 1,
    };
    bits.is_multiple_of(width * block).then(|| ending_in(shape, bits / width))
}

fn has_scale_type(scheme: Scheme, dtype: Dtype) -> bool {
    match scheme.scale_format() {
        Format::E4m3fn => dtype == Dtype::F8_E4M3,
        Format::F32 => Wide::of(dtype).is_some() || dtype == Dtype::F8_E8M0,
        _ => matches!(dtype, Dtype::U8 | Dtype::F8_E8M0),
    }
}

fn has_scale_shape(tensor: &Tensor, usual: &Stored, found: &Stored) -> bool {
    let block = tensor.form.scheme().map(Scheme::block_shape);
    let is_other_spelling = match (block, &tensor.shape[..]) {
        (Some((None, None)), _) => is_one_element(&found.shape),
        (Some((Some(1), None)), [rows @ .., _]) => found.shape == rows,
        // A stack of matrices has the same tiles as one tall matrix, if none is cut short.
        (Some((Some(128), Some(128))), [stack @ .., rows, cols]) if rows % 128 == 0 => {
            found.shape == [stack, &[rows / 128, cols.div_ceil(128)]].concat()
        }
        _ => false,
    };
    found.shape == usual.shape || is_other_spelling
}

fn is_one_element(shape: &[usize]) -> bool {
    shape.iter().all(|&axis| axis == 1)
}

pub fn is_narrow_float(dtype: Dtype) -> bool {
    dtype.bitsize() <= 8 && !matches!(dtype, Dtype::BOOL | Dtype::U8 | Dtype::I8)
}

/// Whether only quantized checkpoints have such a name: GPTQ's, AWQ's, bitsandbytes' or any of those
/// that [`claim`] did not take.
pub fn is_quantized_name(name: &str) -> bool {
    let endings = [
        "qweight",
        "weight_packed",
        "weight_scale",
        "weight_scale_inv",
        "weight_g_idx",
        "pre_quant_scale",
        "weight.absmax",
        "proj_blocks",
        ".bitmask",
    ];
    endings.iter().any(|ending| name.ends_with(ending))
}
