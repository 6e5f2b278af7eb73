//! What `quantize` did, or would do.

use std::collections::BTreeMap;
use std::fmt;

use mxcast_checkpoint::{Fate, Kept, Noise, Outcome, Plan, TensorRecipe};
use serde::Serialize;

use super::choices::Q8_0;
use crate::commands::rewrite;
use crate::names::{grouped, grouped_names};
use crate::report::{ErrorRow, Summary, list, plain, table};

const WORST: usize = 5;

#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(flatten)]
    files: rewrite::Report,
    scheme: &'static str,
    scale_rule: Option<&'static str>,
    quantized: Vec<&'a str>,
    /// The schemes of those that `scheme` is not true of.
    other_schemes: BTreeMap<&'a str, &'static str>,
    kept: BTreeMap<&'a str, Kept>,
    dropped: Vec<&'a str>,
    engines: Vec<EngineRow<'a>>,
    bits_per_weight: f64,
    /// What a budget chose, as the values of `--scheme-for`.
    #[serde(skip_serializing_if = "Option::is_none")]
    scheme_for: Option<Vec<String>>,
    #[serde(flatten)]
    error: Option<Error<'a>>,
    #[serde(skip)]
    plan: &'a Plan<'a>,
    /// What a budget moves layers to.
    #[serde(skip)]
    wider: &'static str,
    #[serde(skip)]
    has_static_activations: bool,
}

#[derive(Serialize)]
struct EngineRow<'a> {
    name: String,
    loads: bool,
    reason: Option<&'a str>,
}

#[derive(Serialize)]
struct Error<'a> {
    pooled: Summary,
    worst: Vec<ErrorRow<'a>>,
    /// The largest first. Only calibration shows any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    effects: Vec<EffectRow<'a>>,
    /// What static activations are estimated to add, as a multiple of the weights' error.
    #[serde(skip_serializing_if = "Option::is_none")]
    activation_error: Option<f64>,
}

#[derive(Serialize)]
struct EffectRow<'a> {
    name: &'a str,
    share: f64,
}

impl<'a> Report<'a> {
    pub fn new(
        files: rewrite::Report,
        usual: Option<TensorRecipe>,
        plan: &'a Plan<'a>,
        outcome: Option<&Outcome<'_>>,
        is_gguf: bool,
    ) -> Self {
        let (mut quantized, mut other_schemes, mut kept) =
            (Vec::new(), BTreeMap::new(), BTreeMap::new());
        let mut scheme = usual.map(|recipe| recipe.scheme());
        for (tensor, fate) in plan.tensors() {
            if let Fate::Kept(reason) = fate {
                kept.insert(tensor.name(), reason);
            } else if fate == Fate::Q8_0 {
                quantized.push(tensor.name());
                other_schemes.insert(tensor.name(), Q8_0);
            } else if let Fate::Quantized(recipe) = fate {
                quantized.push(tensor.name());
                // In GGUF, the family's name gives another convention than in safetensors.
                let in_gguf = TensorRecipe::new(recipe.scheme());
                if usual.is_some_and(|usual| {
                    usual.scheme() == recipe.scheme()
                        || is_gguf && usual.scheme() == in_gguf.scheme()
                }) {
                    scheme = Some(recipe.scheme());
                } else {
                    other_schemes.insert(tensor.name(), recipe.scheme().name());
                }
            }
        }
        let engines = plan.verdicts().iter().map(|verdict| EngineRow {
            name: verdict.engine().to_string(),
            loads: verdict.refusal().is_none(),
            reason: verdict.refusal(),
        });
        Self {
            files,
            scheme: scheme.map_or("keep", |scheme| scheme.name()),
            scale_rule: usual.map(|recipe| recipe.scale_rule().name()),
            error: outcome.map(|outcome| Error::new(&quantized, outcome)),
            quantized,
            other_schemes,
            kept,
            dropped: rewrite::dropped(plan),
            engines: engines.collect(),
            bits_per_weight: plan.bits_per_weight(),
            scheme_for: None,
            plan,
            wider: if is_gguf { Q8_0 } else { "fp8_row" },
            has_static_activations: false,
        }
    }

    /// Adds the globs of the tensors that a budget has moved, if there was one.
    pub fn with_budget(self, globs: Option<Vec<String>>) -> Self {
        let values =
            |globs: Vec<String>| globs.into_iter().map(|glob| glob + "=" + self.wider).collect();
        Self { scheme_for: globs.map(values), ..self }
    }

    pub fn with_activations(self, has_static_activations: bool) -> Self {
        Self { has_static_activations, ..self }
    }

    fn write_activations(&self, f: &mut fmt::Formatter<'_>, error: Option<f64>) -> fmt::Result {
        match error {
            _ if !self.has_static_activations => return Ok(()),
            Some(error) => write!(
                f,
                "With 4-bit activations, the model's error is an estimated {:.1} times as large",
                1.0 + error
            )?,
            None => write!(f, "4-bit activations often add more error than the weights have")?,
        }
        writeln!(f, "; `python -m mxcast.evaluate` measures it.")
    }

    fn write_budget(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(values) = &self.scheme_for else { return Ok(()) };
        write!(f, "The quantized weights take {:.3} bits each. ", self.bits_per_weight)?;
        if values.is_empty() {
            return writeln!(f, "The budget has no room for a layer in {}.", self.wider);
        }
        let flag =
            |value: &String| format!("  --scheme-for '{}'", plain(value).replace('\'', r"'\''"));
        let flags: Vec<_> = values.iter().map(flag).collect();
        writeln!(f, "In place of --bits, these make the same choice:\n{}", flags.join(" \\\n"))
    }

    fn write_plan(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.plan.tensors().map(|(tensor, fate)| {
            let action = match fate {
                Fate::Quantized(recipe) => format!("quantize to {}", recipe.scheme()),
                Fate::Q8_0 => format!("quantize to {Q8_0}"),
                Fate::Kept(reason) => format!("keep: {reason}"),
                _ => "drop".to_owned(),
            };
            (tensor.name(), (tensor.shape(), action))
        });
        let rows =
            grouped(rows).map(|(name, (shape, action))| [name, format!("{shape:?}"), action]);
        table(f, ["tensor", "shape", "plan"], rows)
    }

    fn write_engines(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = |loads| {
            let those = self.engines.iter().filter(|engine| engine.loads == loads);
            those.map(|engine| engine.name.as_str()).collect::<Vec<_>>().join(", ")
        };
        match [names(true), names(false)].each_ref().map(String::as_str) {
            ["", ""] => Ok(()),
            ["", refusing] => writeln!(f, "Does not load in {refusing}."),
            [loading, ""] => writeln!(f, "Loads in {loading}."),
            [loading, refusing] => writeln!(f, "Loads in {loading}; not in {refusing}."),
        }
    }
}

impl<'a> Error<'a> {
    fn new(names: &[&'a str], outcome: &Outcome<'_>) -> Self {
        let noises = || names.iter().filter_map(|&name| Some((name, outcome.noise(name)?)));
        let mut worst: Vec<_> =
            noises().map(|(name, noise)| ErrorRow { name, error: noise.into() }).collect();
        worst.sort_by(|ErrorRow { error: a, .. }, ErrorRow { error: b, .. }| {
            b.non_finite_mismatches
                .cmp(&a.non_finite_mismatches)
                .then(a.sqnr_db.total_cmp(&b.sqnr_db))
        });
        worst.truncate(WORST);
        let effect = |&name| Some(EffectRow { name, share: outcome.error_share(name)? });
        let mut effects: Vec<_> = names.iter().filter_map(effect).collect();
        effects.sort_by(|a, b| b.share.total_cmp(&a.share));
        let pooled = noises().map(|(_, noise)| noise).sum::<Noise>().into();
        Self { pooled, worst, effects, activation_error: outcome.activation_error() }
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Error { pooled, worst, effects, activation_error }) = &self.error else {
            self.write_plan(f)?;
            self.write_budget(f)?;
            self.files.fmt(f)?;
            return self.write_engines(f);
        };
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        self.kept
            .iter()
            .for_each(|(&name, reason)| by_reason.entry(reason).or_default().push(name));
        for (reason, names) in by_reason {
            writeln!(f, "Kept {} ({reason})", list(&grouped_names(names.into_iter())))?;
        }
        let in_q8 = self.other_schemes.iter().filter(|(_, scheme)| **scheme == Q8_0);
        if in_q8.clone().next().is_some() {
            writeln!(f, "In {Q8_0}: {}", list(&grouped_names(in_q8.map(|(&name, _)| name))))?;
        }
        rewrite::write_dropped(f, &self.dropped)?;
        self.write_budget(f)?;
        self.files.fmt(f)?;
        self.write_engines(f)?;
        self.write_activations(f, *activation_error)?;
        if !effects.is_empty() {
            writeln!(
                f,
                "SQNR is {:.2} dB overall. The largest shares of the output's error:",
                pooled.sqnr_db
            )?;
            let mut largest = effects.iter().take(WORST);
            return largest.try_for_each(|row| {
                writeln!(f, "{:8.1}%  {}", 100.0 * row.share, plain(row.name))
            });
        }
        writeln!(f, "SQNR is {:.2} dB overall. The worst:", pooled.sqnr_db)?;
        for ErrorRow { name, error } in worst {
            write!(f, "{:8.2} dB  {}", error.sqnr_db, plain(name))?;
            match error.non_finite_mismatches {
                0 => writeln!(f)?,
                mismatches => writeln!(f, ", and {mismatches} that differ by NaN or Inf")?,
            }
        }
        Ok(())
    }
}
