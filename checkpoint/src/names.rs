//! The dotted names of tensors and modules.

/// A dotted name's endings, shortest first.
pub fn endings(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.rmatch_indices('.').map(|(dot, _)| &name[dot + 1..]).chain([name])
}

pub fn is_number(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether a dotted name ends in the words of `pattern`, in which `#` stands for any number. A `^`
/// before them asks for the whole name.
pub fn ends_in(name: &str, pattern: &str) -> bool {
    let mut words = name.rsplit('.');
    let (is_whole, pattern) =
        pattern.strip_prefix('^').map_or((false, pattern), |rest| (true, rest));
    let matches = |wanted| {
        words.next().is_some_and(|word| word == wanted || wanted == "#" && is_number(word))
    };
    pattern.rsplit('.').all(matches) && (!is_whole || words.next().is_none())
}
