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
        (self.include.is_empty() || matches(&self.include, name)) && !self.excludes(name)
    }

    pub fn excludes(&self, name: &str) -> bool {
        matches(&self.exclude, name)
    }

    pub fn has_includes(&self) -> bool {
        !self.include.is_empty()
    }

    pub fn warn_of_unused<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) {
        warn_of_unused(self.include.iter().chain(&self.exclude), names);
    }
}

fn matches(patterns: &[Pattern], name: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(name))
}

/// A pattern that matches nothing is most likely a slip.
pub fn warn_of_unused<'a>(
    patterns: impl Iterator<Item = &'a Pattern>,
    names: impl Iterator<Item = impl AsRef<str>> + Clone,
) {
    for pattern in patterns {
        if !names.clone().any(|name| pattern.matches(name.as_ref())) {
            warn(format_args!("no tensor's name matches `{pattern}`"));
        }
    }
}
