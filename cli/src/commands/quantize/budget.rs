//! `--bits`: a budget's choice, as the `--scheme-for` flags that make it.

use glob::Pattern;
use mxcast_checkpoint::{BudgetChoice, Checkpoint};

use crate::names::by_number;

pub fn parse(text: &str) -> Result<f64, &'static str> {
    let bits = text.parse().ok().filter(|bits: &f64| bits.is_finite() && *bits > 0.0);
    bits.ok_or("expected a positive number, such as 5 or 4.75")
}

/// Globs that match the chosen tensors and no other, with one for a group where that can be.
pub fn globs(choice: &BudgetChoice<'_>, source: &Checkpoint) -> Vec<String> {
    let mut globs = Vec::new();
    for names in choice.groups() {
        let (start, end) = common_ends(names);
        let middles = names.iter().map(|name| &name[start.len()..name.len() - end.len()]);
        let is_letter =
            |middle: &str| matches!(middle.as_bytes(), [byte] if byte.is_ascii_alphanumeric());
        let fits = |name: &&str| name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end));
        let mut all = source.tensors().map(|tensor| tensor.name()).filter(fits);
        let around = |middle: &str| Pattern::escape(start) + middle + &Pattern::escape(end);
        if names.len() > 1 && middles.clone().all(is_letter) {
            globs.push(around(&format!("[{}]", middles.collect::<String>())));
        } else if names.len() > 1 && all.all(|name| choice.choice_for(name).is_some()) {
            globs.push(around("*"));
        } else {
            globs.extend(names.iter().map(|name| Pattern::escape(name)));
        }
    }
    globs.sort_by(|a, b| by_number(a, b));
    globs
}

/// What all the names start with, and what they then all end with.
fn common_ends<'a>(names: &[&'a str]) -> (&'a str, &'a str) {
    let mut start = names[0];
    while !names.iter().all(|name| name.starts_with(start)) {
        start = &start[..start.floor_char_boundary(start.len() - 1)];
    }
    let mut end = &names[0][start.len()..];
    while !names.iter().all(|name| name[start.len()..].ends_with(end)) {
        end = &end[end.ceil_char_boundary(1)..];
    }
    (start, end)
}
