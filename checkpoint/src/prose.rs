//! Lists and counts, for messages.

/// The first few names, and how many more there are.
pub fn list(names: &[impl AsRef<str>]) -> String {
    let (first, rest) = names.split_at(if names.len() > 3 { 2 } else { names.len() });
    let first = first.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if rest.is_empty() { first } else { format!("{first} and {} more", rest.len()) }
}

/// A count with its noun.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
