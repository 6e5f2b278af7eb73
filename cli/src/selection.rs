//! Choosing tensors by name: `--include` and `--exclude`.

use glob::Pattern;

use crate::report::warn;

#[derive(clap::Args)]
pub struct Selection {
    /// Take only the tensors whose whole name matches; may be repeated
    #[arg(long, value_name = "GLOB")]
    include: Vec<Pattern>,
    /// Leave out the tensors whose whole name matches; may be repeated, and outranks --include
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<Pattern>,
}

impl Selection {
    pub fn takes(&self, name: &str) -> bool {
        let matches = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(name));
        (self.include.is_empty() || matches(&self.include)) && !matches(&self.exclude)
    }

    pub fn has_includes(&self) -> bool {
        !self.include.is_empty()
    }

    /// A pattern that matches nothing is most likely a slip.
    pub fn warn_of_unused<'a>(&self, names: impl Iterator<Item = &'a String> + Clone) {
        for pattern in self.include.iter().chain(&self.exclude) {
            if !names.clone().any(|name| pattern.matches(name)) {
                warn(format_args!("no tensor's name matches `{pattern}`"));
            }
        }
    }
}
