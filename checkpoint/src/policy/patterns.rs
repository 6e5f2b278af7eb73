//! Naming sets of modules in a config. Engines rename a checkpoint's modules, mostly at the start, so
//! a pattern takes the shortest ending that tells its modules from all the others.

use std::collections::{BTreeSet, HashSet};

use super::endings;

/// The modules that a set of patterns must not match.
pub struct Others<'a>(HashSet<&'a str>);

impl<'a> Others<'a> {
    pub fn new(modules: impl Iterator<Item = &'a str>) -> Self {
        Self(modules.flat_map(endings).collect())
    }

    pub fn has(&self, ending: &str) -> bool {
        self.0.contains(ending)
    }

    /// Patterns for `modules`, each followed by the expression `rest`. A module whose whole name is
    /// the ending of another's gets none.
    pub fn patterns<'m>(&self, modules: impl Iterator<Item = &'m str>, rest: &str) -> Vec<String> {
        let distinct =
            modules.filter_map(|module| endings(module).find(|ending| !self.has(ending)));
        distinct
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(|ending| pattern(&escape(ending), rest))
            .collect()
    }
}

pub fn pattern(ending: &str, rest: &str) -> String {
    format!(r"re:(.*\.)?{ending}{rest}$")
}

/// Text that Python's `re` matches as it is.
pub fn escape(text: &str) -> String {
    let backslash =
        |character: char| (character.is_ascii_punctuation() && character != '_').then_some('\\');
    text.chars().flat_map(|character| backslash(character).into_iter().chain([character])).collect()
}
