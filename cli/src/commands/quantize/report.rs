//! What `quantize` did, or would do.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::convert::Outcome;
use super::plan::Plan;
use crate::commands::rewrite;
use crate::model::Kept;
use crate::noise::{Noise, Row, Summary};
use crate::report::{list, plain, table};

const WORST: usize = 5;

#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(flatten)]
    files: rewrite::Report,
    scheme: &'static str,
    scale_rule: &'static str,
    quantized: Vec<&'a String>,
    kept: &'a BTreeMap<String, Kept>,
    #[serde(flatten)]
    error: Option<Error>,
    #[serde(skip)]
    plan: &'a Plan,
}

#[derive(Serialize)]
struct Error {
    pooled: Summary,
    worst: Vec<Row>,
}

impl<'a> Report<'a> {
    pub fn new(
        files: rewrite::Report,
        plan: &'a Plan,
        outcomes: &BTreeMap<String, Outcome>,
    ) -> Self {
        let row = |(name, outcome): (&String, &Outcome)| Row {
            name: name.clone(),
            error: outcome.noise.summary(),
        };
        let mut worst: Vec<_> = outcomes.iter().map(row).collect();
        worst.sort_by(|Row { error: a, .. }, Row { error: b, .. }| {
            b.non_finite_mismatches
                .cmp(&a.non_finite_mismatches)
                .then(a.sqnr_db.total_cmp(&b.sqnr_db))
        });
        worst.truncate(WORST);
        let pooled = outcomes.values().map(|outcome| outcome.noise).sum::<Noise>().summary();
        Self {
            error: (!files.dry_run).then_some(Error { pooled, worst }),
            files,
            scheme: plan.scheme.name(),
            scale_rule: plan.scale_rule.name(),
            quantized: plan.tensors.keys().filter(|name| !plan.kept.contains_key(*name)).collect(),
            kept: &plan.kept,
            plan,
        }
    }
}

/// A line for each reason, with the tensors that it holds for.
pub fn kept_by_reason(kept: &BTreeMap<String, Kept>) -> impl Iterator<Item = String> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for (name, reason) in kept {
        names.entry(reason).or_default().push(name);
    }
    names.into_iter().map(|(reason, names)| format!("{} ({reason})", list(&names)))
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Error { pooled, worst }) = &self.error else {
            let rows = self.plan.tensors.iter().map(|(name, tensor)| {
                let action = match self.kept.get(name) {
                    Some(reason) => format!("keep: {reason}"),
                    None => format!("quantize to {}", tensor.form),
                };
                [name.clone(), format!("{:?}", tensor.shape), action]
            });
            table(f, ["tensor", "shape", "plan"], rows)?;
            return self.files.fmt(f);
        };
        kept_by_reason(self.kept).try_for_each(|line| writeln!(f, "Kept {line}"))?;
        self.files.fmt(f)?;
        writeln!(f, "SQNR is {:.2} dB overall. The worst:", pooled.sqnr_db)?;
        for Row { name, error } in worst {
            write!(f, "{:8.2} dB  {}", error.sqnr_db, plain(name))?;
            match error.non_finite_mismatches {
                0 => writeln!(f)?,
                mismatches => writeln!(f, ", and {mismatches} that differ by NaN or Inf")?,
            }
        }
        Ok(())
    }
}
