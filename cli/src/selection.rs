//! Choosing tensors by name: `--include` and `--exclude`.

use anyhow::Result;
use glob::Pattern;

use crate::patterns::Patterns;

#[derive(clap::Args)]
pub struct Flags {
    /// Take only the tensors whose whole name matches; may be repeated
    #[arg(long, value_name = "GLOB")]
    include: Vec<Pattern>,
    /// Leave out the tensors whose whole name matches; may be repeated, and outranks --include
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<Pattern>,
}

pub struct Selection<'a> {
    include: Patterns<'a>,
    exclude: Patterns<'a>,
}

impl Flags {
    /// Fails if a glob matches none of the names.
    pub fn among<'n>(&self, names: impl Iterator<Item = &'n str> + Clone) -> Result<Selection<'_>> {
        Ok(Selection {
            include: Patterns::new("--include", self.include.iter(), names.clone())?,
            exclude: Patterns::new("--exclude", self.exclude.iter(), names)?,
        })
    }

    /// Each flag's name and values.
    pub fn globs(&self) -> [(&'static str, Vec<String>); 2] {
        [("include", &self.include), ("exclude", &self.exclude)]
            .map(|(flag, globs)| (flag, globs.iter().map(Pattern::to_string).collect()))
    }

    pub fn has_includes(&self) -> bool {
        !self.include.is_empty()
    }
}

impl Selection<'_> {
    pub fn takes(&self, name: &str) -> bool {
        (self.include.is_empty() || self.include.last_match(name).is_some()) && !self.excludes(name)
    }

    pub fn excludes(&self, name: &str) -> bool {
        self.exclude.last_match(name).is_some()
    }
}
