//! Which tensors are quantized, and why the others are not.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use mxcast::{ScaleRule, Scheme};

use super::report::kept_by_reason;
use crate::checkpoint::{Checkpoint, Form, Origin, Tensor};
use crate::codec_options::usage_error;
use crate::model::{CONFIG, Config, Description, Folder, Kept, Layers};
use crate::report::warn;
use crate::selection::Selection;

pub struct Plan {
    pub scheme: Scheme,
    pub scale_rule: ScaleRule,
    /// As they are to be.
    pub tensors: BTreeMap<String, Tensor>,
    pub kept: BTreeMap<String, Kept>,
    pub config: Option<Config>,
}

impl Plan {
    pub fn new(
        source: &Checkpoint,
        scheme: Scheme,
        scale_rule: ScaleRule,
        selection: &Selection,
    ) -> Result<Self> {
        let model = source.folder.as_ref().map(|folder| describe(folder, scheme)).transpose()?;
        check_not_quantized(source, selection)?;
        let layers = model.as_ref().map(|(config, _)| Layers::new(config, &source.tensors));

        let (mut tensors, mut kept) = (source.tensors.clone(), BTreeMap::new());
        for (name, tensor) in &mut tensors {
            let role =
                layers.as_ref().and_then(|all| all.reason_to_keep(name, &tensor.shape, scheme));
            let reason = match (role, tensor.form.wide()) {
                (Some(role), _) => role,
                _ if tensor.form.scheme().is_some() => Kept::AlreadyQuantized,
                _ if tensor.shape.len() < 2 => Kept::NotAMatrix,
                _ if tensor.elements() == 0 => Kept::Empty,
                _ if !selection.takes(name) => Kept::NotSelected,
                (_, None) => Kept::OtherType,
                (_, Some(original)) => {
                    tensor.form =
                        Form::Quantized { scheme, original, origin: Origin::Mxcast(scale_rule) };
                    continue;
                }
            };
            kept.insert(name.clone(), reason);
        }
        if kept.len() == tensors.len() {
            let path = source.path.display();
            match kept_by_reason(&kept).collect::<Vec<_>>().join("; ") {
                reasons if reasons.is_empty() => bail!("nothing to quantize: {path} has no tensor"),
                reasons => {
                    bail!("nothing to quantize in {path}, whose tensors are all kept: {reasons}")
                }
            }
        }
        let config = model.map(|(config, description)| {
            warn_of_misread_experts(&tensors, scheme);
            config.with_quantization(Some(&description.config(&tensors)))
        });
        Ok(Self { scheme, scale_rule, config: config.transpose()?, tensors, kept })
    }
}

fn describe(folder: &Folder, scheme: Scheme) -> Result<(&Config, Description)> {
    let description = Description::of(scheme).ok_or_else(|| {
        usage_error(format_args!(
            "compressed-tensors cannot describe {scheme}; a model folder takes {}",
            Description::SCHEMES
        ))
    })?;
    let config = folder.config.as_ref().with_context(|| {
        let path = folder.path.join(CONFIG);
        format!("{} is missing; to convert tensors alone, name their file", path.display())
    })?;
    Ok((config, description))
}

/// The files are right, but that loader drops NVFP4's global scale without a word, and in a packed
/// scheme takes every expert to be quantized.
fn warn_of_misread_experts(tensors: &BTreeMap<String, Tensor>, scheme: Scheme) {
    use Scheme::{Fp8Tile128x128, Mxfp8E4m3, Nvfp4CompressedTensors};
    let is_misread = |(name, tensor): (&String, &Tensor)| {
        let in_this_scheme = match tensor.form.scheme() {
            Some(_) => matches!(scheme, Nvfp4CompressedTensors | Mxfp8E4m3 | Fp8Tile128x128),
            None => scheme.element_bits() < 8,
        };
        in_this_scheme && name.contains(".experts.") && name.ends_with(".weight")
    };
    if tensors.iter().any(is_misread) {
        warn(format_args!(
            "transformers 5.27 misreads MoE experts like these; it loads them in fp8_row and fp8_tensor, or in mxfp4 and mxfp6_e2m3 if none is kept"
        ));
    }
}

/// Quantizing another tool's scales would ruin its tensors. A lone file of mxcast's can take more.
fn check_not_quantized(source: &Checkpoint, selection: &Selection) -> Result<()> {
    let config = source.folder.as_ref().and_then(|folder| folder.config.as_ref());
    if config.and_then(Config::quantization).is_some() {
        let path = source.path.join(CONFIG);
        bail!("the model is already quantized: {} has a quantization_config", path.display());
    }
    let may_extend = |origin| source.folder.is_none() && matches!(origin, Origin::Mxcast(_));
    let found = |name: &str, what: String| {
        format!("{} is already quantized: tensor {name} is {what}", source.file_of(name).display())
    };
    if let Some((name, tensor)) = source.find_quantized(|origin| !may_extend(origin)) {
        bail!("{}; dequantize it first", found(name, tensor.form.to_string()));
    } else if let Some(name) = source.find_undecodable() {
        bail!(found(name, "part of a quantized one".to_owned()));
    } else if let Some((name, tensor)) = source.find_quantized(|_| !selection.has_includes()) {
        let found = found(name, tensor.form.to_string());
        bail!("{found}; to quantize more of its tensors, name them with --include");
    }
    Ok(())
}
