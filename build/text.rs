//! Turns the compiler's output into small templates whose text does not depend on where it was built.

use std::collections::BTreeMap;

/// Drops comments, blank lines and needless white space, and shortens the names of registers and labels.
pub fn tidy(ptx: &str) -> String {
    const SHORTER: [(&str, &str); 8] = [
        (", ", ","),
        ("; ", ";"),
        ("{ ", "{"),
        (" }", "}"),
        ("%rd", "d"),
        ("%rs", "h"),
        ("%r", "r"),
        ("%p", "p"),
    ];
    let mut tidied = String::new();
    for line in ptx.lines() {
        let words: Vec<_> =
            line.split_whitespace().take_while(|word| !word.starts_with("//")).collect();
        if !words.is_empty() {
            let line = words.join(" ") + "\n";
            tidied += &SHORTER.iter().fold(line, |line, (long, short)| line.replace(long, short));
        }
    }
    tidied
}

/// A template for each entry point, by name, so that the driver compiles only what is used. The
/// loader gives each its version and target.
pub fn split(ptx: &str) -> BTreeMap<String, String> {
    const START: &str = ".visible .entry ";
    let mut sections = ptx.split(START);
    let (tables, declarations): (Vec<_>, Vec<_>) = (sections.next().unwrap_or_default())
        .split_inclusive('\n')
        .filter(|line| !line.starts_with(".version") && !line.starts_with(".target"))
        .partition(|line| line.starts_with(".global"));
    let template = |(number, entry): (usize, &str)| {
        let name = entry.split('(').next().unwrap_or_default();
        let entry = entry
            // Rust cannot say how many threads a kernel's registers must leave room for.
            .replacen("\n)\n", "\n)\n#launch_bounds\n", 1)
            // The parameter's name is in every load from it, and the entry's number in every label.
            .replace(&format!("{name}_param_0"), "args")
            .replace(&format!("$L__BB{number}_"), "$L")
            .replace(&format!("__local_depot{number}"), "depot");
        let body = with_tables(&tables, name, format!("{START}{entry}"));
        (name.to_owned(), declarations.concat() + &body)
    };
    sections.enumerate().map(template).collect()
}

/// Puts before an entry the tables that it uses, named after it in the order of their use.
fn with_tables(tables: &[&str], name: &str, mut entry: String) -> String {
    let mut used: Vec<_> = (tables.iter())
        .filter_map(|table| {
            let symbol = table.split('[').next()?.rsplit(' ').next()?;
            Some((entry.find(&format!(",{symbol};"))?, symbol, table))
        })
        .collect();
    used.sort();
    let mut declarations = String::new();
    for (index, (_, symbol, table)) in used.into_iter().enumerate() {
        let renamed = format!("{name}_table{index}");
        declarations += &table.replace(symbol, &renamed);
        entry = entry.replace(&format!(",{symbol};"), &format!(",{renamed};"));
    }
    declarations + &entry
}
