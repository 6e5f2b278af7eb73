//! Other tools' names for the parts of a quantized tensor. A convention is a row of [`NAMINGS`].

use mxcast::{Format, Scheme};

use super::comfyui::Markers;
use super::unclaimed::Stored;
use super::{Declared, Located, MODELOPT_METADATA_KEY, Shard, Unclaimed, undecodable};
use crate::Dtype;
use crate::form::{
    CODES, Convention, Encoding, Form, GLOBAL_SCALE, SCALES, ScaleOrder, Stacking, ending_in,
};
use crate::read::container::Entry;

/// Each name is a stem that they share, and a suffix.
#[derive(Clone, Copy)]
struct Naming {
    convention: Convention,
    /// The suffix of the decoded tensor.
    tensor: &'static str,
    codes: (&'static str, Dtype),
    scales: &'static str,
    global_scale: Option<&'static str>,
    /// The schemes that this naming can stand for, told apart by the scales' type and shape.
    schemes: &'static [Scheme],
    scale_order: ScaleOrder,
    /// The format in ComfyUI's marker, if it needs one.
    marker: Option<&'static str>,
}

const E4M3: &[Scheme] = &[
    Scheme::Mxfp8E4m3,
    Scheme::Fp8Tensor,
    Scheme::Fp8Row,
    Scheme::Fp8Tile128x128,
    Scheme::Fp8Tile1x128,
];
const E5M2: &[Scheme] = &[
    Scheme::Mxfp8E5m2,
    Scheme::Fp8E5m2Tensor,
    Scheme::Fp8E5m2Row,
    Scheme::Fp8E5m2Tile128x128,
    Scheme::Fp8E5m2Tile1x128,
];

/// The first that fits is taken, so one with a global scale comes before its like without.
#[rustfmt::skip]
const NAMINGS: &[Naming] = {
    use Convention::{ComfyUi, CompressedTensors, DeepSeek, GptOss, Mistral, Mlx, ModelOpt};
    use ScaleOrder::{SharedBy32Rows, Swizzled};
    use Scheme::{Fp8E5m2Tensor, Fp8Row, Fp8Tensor, Mxfp4, Mxfp6E2m3, Mxfp8E4m3, Nvfp4, Nvfp4CompressedTensors};
    &[
        of_tensor(CompressedTensors, ("_packed", Dtype::U8), "_scale", &[Nvfp4CompressedTensors]).global("_global_scale"),
        of_tensor(CompressedTensors, ("_packed", Dtype::U8), "_scale", &[Mxfp4, Mxfp6E2m3]),
        of_tensor(CompressedTensors, ("", Dtype::E4M3), "_scale", E4M3),
        of_tensor(CompressedTensors, ("", Dtype::E5M2), "_scale", E5M2),
        // Its global scale multiplies, as torchao's does.
        of_tensor(ModelOpt, ("", Dtype::U8), "_scale", &[Nvfp4]).global("_scale_2"),
        of_tensor(ModelOpt, ("", Dtype::U8), "_scale", &[Mxfp4]),
        // For all its name, this scale multiplies too.
        of_tensor(DeepSeek, ("", Dtype::E4M3), "_scale_inv", E4M3),
        of_module(DeepSeek, Dtype::E4M3, ".scale", E4M3),
        of_module(DeepSeek, Dtype::E4M3, ".scale", &[Mxfp8E4m3]).ordered(SharedBy32Rows),
        of_module(DeepSeek, Dtype::I8, ".scale", &[Mxfp4]),
        of_tensor(GptOss, ("_blocks", Dtype::U8), "_scales", &[Mxfp4]),
        of_tensor(GptOss, (".blocks", Dtype::U8), ".scales", &[Mxfp4]),
        of_module(Mistral, Dtype::E4M3, ".qscale_weight", E4M3),
        of_module(Mlx, Dtype::U32, ".scales", &[Mxfp4, Mxfp8E4m3]),
        of_module(ComfyUi, Dtype::E4M3, ".scale_weight", &[Fp8Tensor]),
        of_module(ComfyUi, Dtype::E5M2, ".scale_weight", &[Fp8E5m2Tensor]),
        of_tensor(ComfyUi, ("", Dtype::U8), "_scale", &[Nvfp4]).global("_scale_2").ordered(Swizzled).marked("nvfp4"),
        of_tensor(ComfyUi, ("", Dtype::E4M3), "_scale", &[Mxfp8E4m3]).ordered(Swizzled).marked("mxfp8"),
        of_tensor(ComfyUi, ("", Dtype::E4M3), "_scale", &[Fp8Tensor, Fp8Row]).marked("float8_e4m3fn"),
        of_tensor(ComfyUi, ("", Dtype::E5M2), "_scale", &[Fp8E5m2Tensor]).marked("float8_e5m2"),
    ]
};

/// A naming whose stem is the tensor's name.
const fn of_tensor(
    convention: Convention,
    codes: (&'static str, Dtype),
    scales: &'static str,
    schemes: &'static [Scheme],
) -> Naming {
    let (global_scale, scale_order, marker) = (None, ScaleOrder::Linear, None);
    Naming { convention, tensor: "", codes, scales, global_scale, schemes, scale_order, marker }
}

/// A naming whose stem is a module, with the codes as its `weight`.
const fn of_module(
    convention: Convention,
    codes: Dtype,
    scales: &'static str,
    schemes: &'static [Scheme],
) -> Naming {
    Naming { tensor: ".weight", ..of_tensor(convention, (".weight", codes), scales, schemes) }
}

impl Naming {
    const fn global(self, suffix: &'static str) -> Self {
        Self { global_scale: Some(suffix), ..self }
    }

    const fn ordered(self, scale_order: ScaleOrder) -> Self {
        Self { scale_order, ..self }
    }

    const fn marked(self, format: &'static str) -> Self {
        Self { marker: Some(format), ..self }
    }

    fn part_names(&self, stem: &str) -> impl Iterator<Item = String> {
        let suffixes = [self.codes.0, self.scales].into_iter().chain(self.global_scale);
        suffixes.map(move |suffix| format!("{stem}{suffix}"))
    }
}

/// What is known beside the tensors' names, types and shapes.
pub struct Clues<'a> {
    pub declared: &'a Declared,
    pub markers: &'a Markers,
    pub shards: &'a [Shard],
}

/// Claims the parts of every tensor that fits a naming. Returns what is wrong with the first that has
/// a naming's names, but not its shapes.
pub fn claim(
    clues: &Clues,
    unclaimed: &mut Unclaimed,
    tensors: &mut Vec<Located>,
) -> Option<String> {
    let may_be_scales =
        |stored: &&Stored| NAMINGS.iter().any(|naming| stored.entry.name.ends_with(naming.scales));
    let names = unclaimed.iter().filter(may_be_scales).map(|stored| stored.entry.name.clone());
    let mut first_misfit = None;
    for scales in names.collect::<Vec<_>>() {
        match recognize(&scales, clues, unclaimed) {
            Ok(Some((tensor, parts))) => {
                parts.iter().for_each(|name| _ = unclaimed.claim(name));
                tensors.push(tensor);
            }
            Ok(None) => {}
            Err(misfit) => _ = first_misfit.get_or_insert(misfit),
        }
    }
    first_misfit
}

/// The tensor whose scales have this name, if there is one, and the names of its parts.
fn recognize(
    scales: &str,
    clues: &Clues,
    unclaimed: &Unclaimed,
) -> Result<Option<(Located, Vec<String>)>, String> {
    let mut misfit = None;
    for naming in NAMINGS {
        let Some(stem) = scales.strip_suffix(naming.scales) else { continue };
        let name = format!("{stem}{}", naming.tensor);
        let parts = naming.part_names(stem).map(|name| unclaimed.get(&name));
        let Some(parts) = parts.collect::<Option<Vec<_>>>() else { continue };
        if parts[CODES].entry.dtype != naming.codes.1 || !clues.allow(naming, &name) {
            continue;
        }
        match fit(naming, &name, &parts, clues) {
            Ok((shape, encoding)) => {
                let (form, shape) = (Form::Quantized(encoding), shape.into());
                let parts = parts.into_iter().map(Stored::part).collect();
                let tensor = Located { name: name.into(), shape, form, parts };
                return Ok(Some((tensor, naming.part_names(stem).collect())));
            }
            Err(why) => {
                let Stored { entry, shard } = parts[CODES];
                let what = undecodable(&entry.name, &clues.shards[*shard]);
                misfit.get_or_insert(format!("{what}: {why}"));
                // Reading it without the global scale that is there would be a guess.
                if naming.global_scale.is_some() {
                    break;
                }
            }
        }
    }
    misfit.map_or(Ok(None), Err)
}

impl Clues<'_> {
    fn allow(&self, naming: &Naming, tensor: &str) -> bool {
        match naming.marker {
            Some(_) => naming.marker == self.markers.format_of(tensor),
            // Quark has a second scale too, which has not been checked against its source.
            None if naming.global_scale.is_some()
                && self.declared.tool == Some(Convention::Quark) =>
            {
                false
            }
            None => self.markers.is_empty() || naming.convention == Convention::ComfyUi,
        }
    }
}

/// The decoded shape and the encoding under which these parts fit together, or why they do not.
fn fit(
    naming: &Naming,
    name: &str,
    parts: &[&Stored],
    Clues { declared, shards, .. }: &Clues,
) -> Result<(Vec<usize>, Encoding), String> {
    let describe =
        |Entry { name, dtype, shape, .. }: &Entry| format!("{name} is {dtype} {shape:?}");
    let (codes, scales) = (&parts[CODES].entry, &parts[SCALES].entry);
    match parts.get(GLOBAL_SCALE).map(|part| &part.entry) {
        Some(global) if global.dtype != Dtype::F32 || !is_one_element(&global.shape) => {
            return Err(format!("{}, but a global scale is one F32", describe(global)));
        }
        None if scales.dtype == Dtype::E4M3 => {
            let global = if naming.codes.0 == "_packed" { "_global_scale" } else { "_scale_2" };
            let scales = &scales.name;
            return Err(format!("{scales} has NVFP4's type, but {name}{global} is missing"));
        }
        _ => {}
    }
    // ModelOpt marks a file to which it has applied any of its options, but not which those were.
    if (naming.convention, naming.schemes) == (Convention::ModelOpt, &[Scheme::Nvfp4])
        && shards[parts[CODES].shard].metadata.contains_key(MODELOPT_METADATA_KEY)
        && *scales.shape == swizzled(&scales.shape)
    {
        return Err("ModelOpt's export may have swizzled its scales, and does not say".to_owned());
    }

    let (mut expected, mut is_any_admitted) = (Vec::new(), false);
    for &scheme in naming.schemes {
        let is_shared = naming.scale_order == ScaleOrder::SharedBy32Rows;
        if !declared.admits(scheme, if is_shared { Some(32) } else { scheme.block_shape().0 }) {
            continue;
        }
        is_any_admitted = true;
        let Some(mut shape) = decoded_shape(scheme, naming, codes) else { continue };
        let mut encoding = Encoding {
            scheme,
            original: declared.original,
            convention: declared
                .tool
                .filter(|_| naming.marker.is_none())
                .unwrap_or(naming.convention),
            scale_rule: None,
            stacking: Stacking::Tall,
            scale_order: naming.scale_order,
        };
        encoding.check_fits(&shape).map_err(|overflow| overflow.to_string())?;
        let (_, usual_type, linear) = encoding.part(&shape, SCALES);
        let usual = match (naming.scale_order, &linear[..]) {
            (ScaleOrder::Linear, _) => linear,
            (ScaleOrder::Swizzled, [_, _]) => swizzled(&linear),
            (ScaleOrder::SharedBy32Rows, &[rows, cols]) => vec![rows.div_ceil(32), cols],
            _ => return Err(format!("{}, which is not a matrix", describe(codes))),
        };
        let stacking = match naming.codes.0 {
            _ if !has_scale_type(naming, scheme, scales.dtype) => None,
            _ if *scales.shape != usual => other_spelling(scheme, &shape, &scales.shape),
            "_blocks" if shape.len() == 3 && !shape.contains(&0) => Some(Stacking::Blocks),
            _ => Some(Stacking::Tall),
        };
        if let Some(stacking) = stacking {
            // The two FP6 formats have the same names, types and shapes.
            if scheme.element_bits() == 6 && !declared.is_quantized {
                return Err(
                    "it is FP6, and nothing says whether E2M3 or E3M2; open the folder that \
                            has its config, or the file that has mxcast's metadata"
                        .to_owned(),
                );
            }
            encoding.stacking = stacking;
            if encoding.is_transposed() {
                shape.swap(1, 2);
            }
            encoding.check_fits(&shape).map_err(|overflow| overflow.to_string())?;
            return Ok((shape, encoding));
        }
        expected.push(format!("{usual_type} {usual:?} for {scheme}"));
    }
    let (codes, scales) = (describe(codes), describe(scales));
    Err(match expected.join(", or ") {
        _ if !is_any_admitted => "the config declares another scheme".to_owned(),
        expected if expected.is_empty() => format!("{codes}, which is not whole blocks of codes"),
        expected => format!("{scales}, but {codes}, so its scales must be {expected}"),
    })
}

/// The shape of the values, in the order of their codes.
fn decoded_shape(scheme: Scheme, naming: &Naming, codes: &Entry) -> Option<Vec<usize>> {
    let (shape, row_items) = match (naming.convention, &*codes.shape) {
        (Convention::GptOss, [.., blocks, 16]) => {
            (&codes.shape[..codes.shape.len() - 1], blocks.checked_mul(16)?)
        }
        (Convention::GptOss, _) => return None,
        (_, shape) => (shape, *shape.last()?),
    };
    let (bits, width) =
        (row_items.checked_mul(codes.dtype.bits())?, scheme.element_bits() as usize);
    let block = match scheme.block_shape() {
        (_, Some(block)) if scheme.scale_format() != Format::F32 => block,
        _ => 1,
    };
    bits.is_multiple_of(width * block).then(|| ending_in(shape, bits / width))
}

fn has_scale_type(naming: &Naming, scheme: Scheme, dtype: Dtype) -> bool {
    match scheme.scale_format() {
        // ComfyUI reinterprets whatever bytes it finds.
        Format::E4m3fn => dtype == Dtype::E4M3 || dtype == Dtype::U8 && naming.marker.is_some(),
        Format::F32 => Dtype::float(dtype).is_some() || dtype == Dtype::E8M0,
        _ => matches!(dtype, Dtype::U8 | Dtype::E8M0),
    }
}

/// If scales of this shape fit these values, though it is not the shape that mxcast writes, how the
/// values' matrices are stacked.
fn other_spelling(scheme: Scheme, values: &[usize], scales: &[usize]) -> Option<Stacking> {
    let fits = match (scheme.block_shape(), values) {
        ((None, None), _) => is_one_element(scales),
        ((Some(1), None), [rows @ .., _]) => scales == rows,
        ((Some(128), Some(128)), [rows, cols]) => {
            scales == [rows.div_ceil(128), 1, cols.div_ceil(128), 1]
        }
        ((Some(128), Some(128)), [stack @ .., rows, cols]) => {
            let fits = scales == [stack, &[rows.div_ceil(128), cols.div_ceil(128)]].concat();
            return fits.then_some(if values.contains(&0) {
                Stacking::Tall
            } else {
                Stacking::Separate
            });
        }
        _ => false,
    };
    fits.then_some(Stacking::Tall)
}

/// A matrix of scales, padded to whole tiles of 128 by 4.
fn swizzled(shape: &[usize]) -> Vec<usize> {
    let padded = |(axis, tile): (&usize, usize)| axis.div_ceil(tile).saturating_mul(tile);
    shape.iter().zip([128, 4]).map(padded).collect()
}

fn is_one_element(shape: &[usize]) -> bool {
    shape.iter().all(|&axis| axis == 1)
}
