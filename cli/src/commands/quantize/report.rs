//! What `quantize` did, or would do.

use std::collections::BTreeMap;
use std::fmt;

use mxcast_checkpoint::{Fate, Kept, Noise, Outcome, Plan, TensorRecipe};
use serde::Serialize;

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
    #[serde(flatten)]
    error: Option<Error<'a>>,
    #[serde(skip)]
    plan: &'a Plan<'a>,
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
}

impl<'a> Report<'a> {
    pub fn new(
        files: rewrite::Report,
        usual: Option<TensorRecipe>,
        plan: &'a Plan<'a>,
        outcome: Option<&Outcome<'_>>,
    ) -> Self {
        let (mut quantized, mut other_schemes, mut kept) =
            (Vec::new(), BTreeMap::new(), BTreeMap::new());
        for (tensor, fate) in plan.tensors() {
            if let Fate::Kept(reason) = fate {
                kept.insert(tensor.name(), reason);
            } else if let Fate::Quantized(recipe) = fate {
                quantized.push(tensor.name());
                if usual.is_none_or(|usual| usual.scheme() != recipe.scheme()) {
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
            scheme: usual.map_or("keep", |recipe| recipe.scheme().name()),
            scale_rule: usual.map(|recipe| recipe.scale_rule().name()),
            error: outcome.map(|outcome| Error::new(&quantized, outcome)),
            quantized,
            other_schemes,
            kept,
            dropped: rewrite::dropped(plan),
            engines: engines.collect(),
            plan,
        }
    }

    fn write_plan(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.plan.tensors().map(|(tensor, fate)| {
            let action = match fate {
                Fate::Quantized(recipe) => format!("quantize to {}", recipe.scheme()),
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
        Self { pooled: noises().map(|(_, noise)| noise).sum::<Noise>().into(), worst }
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Error { pooled, worst }) = &self.error else {
            self.write_plan(f)?;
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
        rewrite::write_dropped(f, &self.dropped)?;
        self.files.fmt(f)?;
        self.write_engines(f)?;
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
