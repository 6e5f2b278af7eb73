//! Matching many globs against many names.

use aho_corasick::AhoCorasick;
use anyhow::Result;
use glob::Pattern;

use crate::codec_options::usage_error;

/// Globs, of which a name is tried against only those whose most telling run of text it holds. So the
/// time grows with the sum of names and globs, not with their product.
pub struct Patterns<'a> {
    globs: Vec<&'a Pattern>,
    runs: AhoCorasick,
}

impl<'a> Patterns<'a> {
    /// Fails if one of a flag's globs matches none of the names, which is a slip that would go unseen.
    pub fn new<'n>(
        flag: &str,
        globs: impl Iterator<Item = &'a Pattern>,
        names: impl Iterator<Item = &'n str>,
    ) -> Result<Self> {
        let globs: Vec<_> = globs.collect();
        let runs = AhoCorasick::new(globs.iter().map(|glob| telling_run(glob.as_str())))?;
        let (mut is_used, patterns) = (vec![false; globs.len()], Self { globs, runs });
        names.flat_map(|name| patterns.matching(name)).for_each(|index| is_used[index] = true);
        match is_used.iter().position(|is_used| !is_used).map(|index| patterns.globs[index]) {
            Some(glob) => Err(usage_error(format_args!(
                "{flag} `{glob}` matches no tensor; a glob must match a whole name, as `*down_proj*` can"
            ))),
            None => Ok(patterns),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.globs.is_empty()
    }

    /// The place of the last glob that matches.
    pub fn last_match(&self, name: &str) -> Option<usize> {
        self.matching(name).max()
    }

    fn matching(&self, name: &str) -> impl Iterator<Item = usize> {
        let found = self.runs.find_overlapping_iter(name).map(|run| run.pattern().as_usize());
        let mut candidates: Vec<_> = found.collect();
        candidates.sort_unstable();
        candidates.dedup();
        candidates.retain(|&index| self.globs[index].matches(name));
        candidates.into_iter()
    }
}

/// A run of text that every match of a glob holds. What lies between the first and the last bracket is passed
/// over, and so is the slash that `**/` may leave out.
fn telling_run(glob: &str) -> &str {
    let before = glob.split_once('[').map_or(glob, |(before, _)| before);
    let after = glob.rsplit_once(']').map_or("", |(_, after)| after);
    let runs = [before, after].into_iter().flat_map(|text| text.split(['*', '?', '/']));
    // One with a number tells most, since layers differ in nothing else.
    runs.max_by_key(|run| (run.contains(|each: char| each.is_ascii_digit()), run.len()))
        .unwrap_or("")
}
