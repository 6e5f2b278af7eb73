//! What transformers makes of each of its architectures, as found by loading them all.
//! `tests/models/table.py` writes the table, and describes its columns.

use super::{Config, ends_in};

const TABLE: &str = include_str!("architectures.tsv");

/// How transformers holds an architecture's experts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExpertsHeld {
    /// In stacks, into which it merges a file's separate experts as it loads them.
    #[default]
    Merged,
    /// As linear layers.
    Modules,
    /// As linear layers, but not from the names that the experts of a file's stacks are given.
    Stacked,
}

/// A case in which transformers may fail on an architecture.
#[derive(Clone, Copy)]
pub enum Failure {
    /// Decoding the weights as it loads them, which goes wrong for a matrix that it cuts or joins.
    Decoding,
    /// A scheme of 4 or 6 bits.
    Packed,
    /// A scheme of 8 bits.
    Unpacked,
    /// Several schemes.
    Mixed,
}

/// The rows of a model's type, and of its parts' types.
#[derive(Default)]
pub struct Architecture {
    pub is_known: bool,
    pub experts: ExpertsHeld,
    failures: Vec<&'static str>,
    /// Modules that pass for linear layers, and cannot be quantized.
    plain: Vec<&'static str>,
    /// Linear layers that are kept, under names that only the loaded model has.
    pub ignored: Vec<&'static str>,
    /// Linear layers that transformers renames to nothing. It then finds a plain weight, but no quantized one.
    astray: Vec<&'static str>,
}

impl Architecture {
    pub fn of(config: &Config) -> Self {
        let types = config.model_types();
        let (mut found, mut experts) = (Self::default(), None);
        for row in TABLE.lines().filter(|line| !line.starts_with('#')) {
            let mut cells = row.split('\t');
            let Some(name) = cells.next().filter(|name| types.contains(name)) else { continue };
            let mut next = || cells.next().unwrap_or("").split_whitespace();
            // What fails is the whole model's matter: its parts may be built in other ways than alone.
            let is_whole = name == types[0];
            found.is_known |= is_whole;
            let held = next().next().map(|held| match held {
                "modules" => ExpertsHeld::Modules,
                "stacked" => ExpertsHeld::Stacked,
                _ => ExpertsHeld::Merged,
            });
            experts = if is_whole { held.or(experts) } else { experts.or(held) };
            found.failures.extend(next().filter(|_| is_whole));
            found.plain.extend(next());
            found.ignored.extend(next());
            found.astray.extend(next().filter(|_| is_whole));
        }
        Self { experts: experts.unwrap_or_default(), ..found }
    }

    pub fn is_plain(&self, module: &str) -> bool {
        self.plain.iter().any(|ending| ends_in(module, ending))
    }

    pub fn is_astray(&self, module: &str) -> bool {
        self.astray.iter().any(|ending| ends_in(module, ending))
    }

    pub fn fails(&self, case: Failure) -> bool {
        self.failures.contains(&match case {
            Failure::Decoding => "decoding",
            Failure::Packed => "packed",
            Failure::Unpacked => "unpacked",
            Failure::Mixed => "mixed",
        })
    }
}
