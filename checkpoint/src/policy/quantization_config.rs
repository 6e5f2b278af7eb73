//! The `quantization_config` that mxcast writes: that of compressed-tensors, or of gpt-oss.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use mxcast::Scheme;
use serde_json::{Map, Value, json};

use super::Activations;
use super::architectures::{ExpertsHeld, Failure};
use super::layers::{TIED_HEADS, tower_of};
use super::patterns::{Others, escape, pattern};
use super::{Kept, Model, ends_in};
use crate::error::{Result, ensure};
use crate::form::Stacking;

/// The format, and the settings for weights and for activations, that are particular to a scheme.
fn description(scheme: Scheme) -> Option<(&'static str, Value, Value)> {
    let mx = || json!({"strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"});
    let nvfp4 = || json!({"strategy": "tensor_group", "group_size": 16, "scale_dtype": "torch.float8_e4m3fn"});
    let by = |strategy| json!({"strategy": strategy});
    Some(match scheme {
        Scheme::Mxfp4 => ("mxfp4-pack-quantized", mx(), mx()),
        Scheme::Mxfp6E2m3 => ("mxfp6-pack-quantized", mx(), mx()),
        Scheme::Mxfp8E4m3 => ("mxfp8-quantized", mx(), mx()),
        Scheme::Nvfp4CompressedTensors => ("nvfp4-pack-quantized", nvfp4(), nvfp4()),
        Scheme::Fp8Tensor => ("float-quantized", by("tensor"), by("tensor")),
        Scheme::Fp8Row => ("float-quantized", by("channel"), by("token")),
        Scheme::Fp8Tile128x128 => (
            "float-quantized",
            json!({"strategy": "block", "block_structure": [128, 128]}),
            json!({"strategy": "group", "group_size": 128}),
        ),
        _ => return None,
    })
}

/// The groups of a `quantization_config` whose weights are in this scheme.
pub fn declared_groups(quantization: &Value, scheme: Scheme) -> impl Iterator<Item = &Value> {
    let strategy = description(scheme).map(|(_, weights, _)| weights["strategy"].clone());
    let groups = quantization["config_groups"].as_object().into_iter().flatten();
    groups.map(|(_, group)| group).filter(move |group| {
        let weights = &group["weights"];
        weights["num_bits"] == scheme.element_bits()
            && Some(&weights["strategy"]) == strategy.as_ref()
    })
}

/// The config of a model that compressed-tensors cannot describe; the record in its files does. Engines
/// pass over a `quant_method` that they do not know and run on random weights, but each of them refuses
/// a type of weights that it does not know.
pub fn for_mxcast_alone() -> Value {
    let group = json!({"targets": ["Linear"], "weights": {"type": "only mxcast loads this model"}});
    json!({"quant_method": "compressed-tensors", "format": "mxcast", "config_groups": {"group_0": group}})
}

pub fn check_describable(scheme: Scheme, activations: Activations) -> Result<()> {
    ensure!(
        activations != Activations::Dynamic || !scheme.has_global_scale(),
        InvalidRequest,
        "NVFP4's activations cannot be dynamic: their global scales come from calibration"
    );
    ensure!(
        description(scheme).is_some(),
        InvalidRequest,
        "compressed-tensors cannot describe {scheme}; a model folder takes mxfp4, mxfp6_e2m3, \
         mxfp8_e4m3, nvfp4 in its own convention, fp8_tensor, fp8_row and fp8_128x128"
    );
    Ok(())
}

/// What a config names: a module, or all the experts of a layer.
struct Layer<'a> {
    module: &'a str,
    scheme: Option<Scheme>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Linear,
    /// An embedding or a head. vLLM builds neither as a linear layer.
    Table,
    Experts,
    /// A module that has no matrix.
    Other,
}

impl Model<'_> {
    /// `beside` are the modules with matrices in the model's other files, which stay plain.
    pub fn quantization_config(&self, beside: &[String]) -> Value {
        if self.has_blocks() {
            let plain = [
                "model.layers.*.self_attn",
                "model.layers.*.mlp.router",
                "model.embed_tokens",
                "lm_head",
            ];
            return json!({"quant_method": "mxfp4", "modules_to_not_convert": plain});
        }
        let layers = self.layers(beside);
        let schemes = schemes_in_order(&layers);
        let mut groups = Map::new();
        for (index, &scheme) in schemes.iter().enumerate() {
            groups.insert(
                format!("group_{index}"),
                self.group(scheme, self.targets(&layers, scheme, index == 0)),
            );
        }
        let formats: BTreeSet<_> =
            groups.values().filter_map(|group| group["format"].as_str()).collect();
        let mut config = json!({
            "quant_method": "compressed-tensors",
            "format": formats.first().filter(|_| formats.len() == 1).unwrap_or(&"mixed-precision"),
            "quantization_status": "compressed",
            "config_groups": groups,
            "ignore": self.ignore(&layers),
        });
        if self.is_decoded_on_loading() {
            config["dequantize"] = true.into();
        }
        // transformers goes on with random or misread weights where it cannot load these. It checks this
        // member before it reads any, and shows its text. vLLM and SGLang never look at it.
        if let Some(reason) = self.misread_by_transformers() {
            config["quantization_status"] = format!("not for transformers: {reason}").into();
        }
        config
    }

    /// Whether transformers is told to decode the weights as it loads them, and not in the first forward
    /// pass. Many models read a weight before that pass, and only this gives them the model's own type.
    /// But it then decodes every module in one format.
    pub(super) fn is_decoded_on_loading(&self) -> bool {
        !self.architecture.fails(Failure::Decoding) && !self.has_mixed_modules()
    }

    /// Whether the modules that transformers builds differ in their schemes. It decodes the experts
    /// that it merges apart from those.
    pub(super) fn has_mixed_modules(&self) -> bool {
        let are_merged = self.architecture.experts != ExpertsHeld::Modules;
        let layers = self.layers(&[]);
        let modules = layers.iter().filter(|layer| layer.kind != Kind::Experts || !are_merged);
        let mut schemes = modules.filter_map(|layer| layer.scheme);
        let first = schemes.next();
        schemes.any(|scheme| Some(scheme) != first)
    }

    /// The scheme of the first group, which takes every linear layer that no other names.
    pub(super) fn main_scheme(&self) -> Option<Scheme> {
        schemes_in_order(&self.layers(&[])).first().copied()
    }

    fn layers<'s>(&'s self, beside: &'s [String]) -> Vec<Layer<'s>> {
        let (mut layers, mut is_covered) = (Vec::new(), vec![false; self.weights.len()]);
        for (module, members) in &self.experts {
            let schemes = || members.iter().map(|&member| self.weights[member].scheme());
            let is_stacked = members.iter().any(|&member| self.weights[member].is_stack());
            let scheme = schemes().flatten().next();
            if is_stacked || schemes().all(|other| other == scheme) {
                members.iter().for_each(|&member| is_covered[member] = true);
                layers.push(Layer { module, scheme, kind: Kind::Experts });
            }
        }
        for (weight, _) in self.weights.iter().zip(is_covered).filter(|(_, is_covered)| !is_covered)
        {
            let kind = match weight.role {
                _ if !weight.name.ends_with(".weight") => continue,
                _ if weight.shape.len() != 2 => Kind::Other,
                Some(Kept::Embedding | Kept::OutputHead) => Kind::Table,
                _ => Kind::Linear,
            };
            layers.push(Layer { module: weight.module(), scheme: weight.scheme(), kind });
        }
        let is_new = |module: &&String| {
            self.weights
                .binary_search_by(|weight| weight.name.cmp(&format!("{module}.weight")))
                .is_err()
        };
        layers.extend(beside.iter().filter(is_new).map(|module| Layer {
            module,
            scheme: None,
            kind: Kind::Linear,
        }));
        layers
    }

    fn group(&self, scheme: Scheme, targets: Vec<String>) -> Value {
        let (format, weights, activations) = description(scheme).expect("that was checked");
        let complete = |mut settings: Value, bits: u32, dynamic: Value| {
            settings["type"] = "float".into();
            settings["num_bits"] = bits.into();
            settings["symmetric"] = true.into();
            settings["dynamic"] = dynamic;
            settings
        };
        let bits = scheme.element_bits();
        let mut group = json!({"targets": targets, "format": format, "weights": complete(weights, bits, false.into())});
        if self.declares_activations(scheme) {
            // NVFP4's block scales are found as the model runs, and its global scale is stored.
            let dynamic = if scheme.has_global_scale() { "local".into() } else { true.into() };
            // No kernel takes 6-bit activations.
            group["input_activations"] = complete(activations, bits.next_power_of_two(), dynamic);
        }
        group
    }

    /// A name wins over the class `Linear`, so the first group takes that, and the others name theirs.
    fn targets(&self, layers: &[Layer<'_>], scheme: Scheme, is_first: bool) -> Vec<String> {
        let (members, rest): (Vec<_>, Vec<_>) =
            layers.iter().partition(|layer| layer.scheme == Some(scheme));
        let projections = self.projections_in(rest.iter().copied());
        let modules = rest.iter().map(|layer| layer.module);
        let others = Others::new(modules.chain(projections.iter().map(String::as_str)));
        let named = members.iter().filter(|layer| !is_first || layer.kind == Kind::Table);
        let (experts, modules): (Vec<&&Layer<'_>>, Vec<_>) =
            named.partition(|layer| layer.kind == Kind::Experts);
        let mut targets = Vec::from_iter(is_first.then(|| "Linear".to_owned()));
        targets.extend(
            others.patterns(experts.iter().map(|layer| layer.module), &self.any_projection()),
        );
        // transformers takes a pattern with this word to name the routed experts, even `shared_experts`.
        let patterns = others.patterns(modules.iter().map(|layer| layer.module), "");
        targets.extend(patterns.iter().map(|pattern| pattern.replace("experts", "expert[s]")));
        let unmatched = modules.iter().filter(|layer| others.has(layer.module));
        targets.extend(unmatched.map(|layer| layer.module.to_owned()));
        targets
    }

    /// The projections of each layer's first expert, which a pattern for other modules must not match.
    fn projections_in<'l>(&self, layers: impl Iterator<Item = &'l Layer<'l>>) -> Vec<String> {
        let (leaves, mut names) = (self.projections(), Vec::new());
        for layer in layers.filter(|layer| layer.kind == Kind::Experts) {
            names.extend(leaves.iter().map(|leaf| format!("{}.0.{leaf}", layer.module)));
        }
        names
    }

    /// Matches what follows the module that holds a layer's experts, in the name of any projection.
    fn any_projection(&self) -> String {
        let leaves: Vec<_> = self.projections().into_iter().map(escape).collect();
        format!(r"\.\d+\.({})", leaves.join("|"))
    }

    /// What an expert's matrices are called. vLLM asks about the usual three, whatever a file has.
    fn projections(&self) -> BTreeSet<&str> {
        let mut leaves = BTreeSet::from(["gate_proj", "up_proj", "down_proj"]);
        for &member in self.experts.values().flatten() {
            match &self.weights[member].stacking {
                Stacking::Experts(stack) => {
                    leaves.extend(stack.projections.iter().map(String::as_str))
                }
                _ => leaves.extend(self.weights[member].module().rsplit('.').next()),
            }
        }
        leaves
    }

    /// What is not quantized: by name, and again by patterns, which also cover tied heads.
    fn ignore(&self, layers: &[Layer<'_>]) -> Vec<String> {
        let quantized =
            layers.iter().filter(|layer| layer.scheme.is_some()).map(|layer| layer.module);
        // A pattern for experts must not match the start of a quantized module's name either.
        let holders =
            quantized.clone().filter_map(|module| Some(&module[..module.find(".experts.")? + 8]));
        let projections = self.projections_in(layers.iter().filter(|layer| layer.scheme.is_some()));
        let projections = projections.iter().map(String::as_str);
        let others = Others::new(quantized.clone().chain(holders).chain(projections));
        let kept = |is_wanted: fn(Kind) -> bool| {
            layers
                .iter()
                .filter(move |layer| layer.scheme.is_none() && is_wanted(layer.kind))
                .map(|layer| layer.module)
        };
        let head = Some("lm_head").filter(|head| !others.has(head));
        let names: BTreeSet<_> = kept(|kind| kind != Kind::Experts).chain(head).collect();
        let matrices = kept(|kind| matches!(kind, Kind::Linear | Kind::Table)).chain(TIED_HEADS);
        let is_free = |ending: &&&str| !quantized.clone().any(|module| ends_in(module, ending));
        let renamed = self.architecture.ignored.iter().filter(is_free);
        let renamed: BTreeSet<_> =
            renamed.map(|ending| pattern(&escape(ending).replace(r"\#", r"\d+"), "")).collect();

        // Loaders rename much within a tower, so one that is all plain is also named as a whole.
        let tower = |module| tower_of(self.config, module);
        let mut towers: BTreeSet<_> = kept(|kind| kind == Kind::Linear).filter_map(tower).collect();
        towers.retain(|&tower| {
            !quantized.clone().any(|module| module.split('.').any(|word| word == tower))
        });

        let mut ignore: Vec<_> = names.into_iter().map(str::to_owned).collect();
        ignore.extend(others.patterns(matrices, ""));
        ignore.extend(others.patterns(kept(|kind| kind == Kind::Experts), r"(\..*)?"));
        ignore.extend(towers.into_iter().map(|tower| pattern(&escape(tower), r"\..*")));
        ignore.extend(renamed);
        ignore
    }
}

/// The scheme of the most linear layers, then those of experts, then the rest. transformers takes the
/// experts' scheme from the first group that names any, or else from the first of all.
fn schemes_in_order(layers: &[Layer<'_>]) -> Vec<Scheme> {
    let count = |scheme, kind| {
        layers.iter().filter(|layer| (layer.scheme, layer.kind) == (Some(scheme), kind)).count()
    };
    let mut schemes = Vec::new();
    for scheme in layers.iter().filter_map(|layer| layer.scheme) {
        if !schemes.contains(&scheme) {
            schemes.push(scheme);
        }
    }
    schemes.sort_by_cached_key(|&scheme| {
        (Reverse(count(scheme, Kind::Linear)), Reverse(count(scheme, Kind::Experts)))
    });
    if let [_, rest @ ..] = &mut schemes[..] {
        rest.sort_by_cached_key(|&scheme| count(scheme, Kind::Experts) == 0);
    }
    schemes
}
