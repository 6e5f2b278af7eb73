//! Tensors' names in tables: in the order of their numbers, with repeats on one line.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::hash::Hash;

/// Puts `layers.2` before `layers.10`.
pub fn by_number(a: &str, b: &str) -> Ordering {
    fn runs(name: &str) -> impl Iterator<Item = (usize, &[u8])> {
        let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run))
    }
    runs(a).cmp(runs(b))
}

/// Rows that are alike but for numbers in their names, as one: `layers.{0-29}.mlp.up_proj.weight`.
/// Every combination of the numbers in such a name is a row.
pub fn grouped<'a, Cells: Clone + Eq + Hash>(
    rows: impl Iterator<Item = (&'a str, Cells)>,
) -> impl Iterator<Item = (String, Cells)> {
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by(|(a, _), (b, _)| by_number(a, b));
    let mut rows: Vec<_> = rows.into_iter().map(|(name, cells)| (name.to_owned(), cells)).collect();
    let most = rows.iter().map(|(name, _)| numbers(name).count()).max().unwrap_or(0);
    for position in (0..most.min(MOST_NUMBERS)).rev() {
        rows = merge_at(position, rows);
    }
    rows.into_iter()
}

pub fn grouped_names<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    grouped(names.map(|name| (name, ()))).map(|(name, ())| name).collect()
}

/// Each costs a pass over the rows, and no model nests its lists deeper.
const MOST_NUMBERS: usize = 6;

/// The words of a dotted name that are numbers, with where each starts and ends.
fn numbers(name: &str) -> impl Iterator<Item = (usize, usize, u64)> {
    let mut start = 0;
    name.split('.').filter_map(move |word| {
        let at = start;
        start += word.len() + 1;
        let number = word.parse().ok().filter(|number: &u64| number.to_string() == word)?;
        Some((at, at + word.len(), number))
    })
}

/// Merges the rows that differ only in the number at this position. A merged row stands where its
/// first did.
fn merge_at<Cells: Clone + Eq + Hash>(
    position: usize,
    rows: Vec<(String, Cells)>,
) -> Vec<(String, Cells)> {
    let (mut merged, mut places) = (Vec::<(String, Cells, Vec<u64>)>::new(), HashMap::new());
    for (name, cells) in rows {
        let Some((start, end, number)) = numbers(&name).nth(position) else {
            merged.push((name, cells, Vec::new()));
            continue;
        };
        let key = (name[..start].to_owned(), name[end..].to_owned(), cells.clone());
        let place = *places.entry(key).or_insert(merged.len());
        if place == merged.len() {
            merged.push((name, cells, Vec::new()));
        }
        merged[place].2.push(number);
    }
    let with_ranges = |(mut name, cells, all): (String, Cells, Vec<u64>)| {
        let number = numbers(&name).nth(position).filter(|_| all.len() > 1);
        if let Some((start, end, _)) = number {
            name.replace_range(start..end, &ranges(all));
        }
        (name, cells)
    };
    merged.into_iter().map(with_ranges).collect()
}

fn ranges(mut numbers: Vec<u64>) -> String {
    numbers.sort_unstable();
    let range = |run: &[u64]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    format!("{{{}}}", numbers.chunk_by(|a, b| b - a == 1).map(range).collect::<Vec<_>>().join(","))
}
