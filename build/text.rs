//! Turns the compiler's output into small modules whose text does not depend on where it was built.

use std::collections::BTreeMap;
use std::ffi::OsString;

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

/// A module for each entry point, by file name, so that the driver compiles only what is used.
pub fn split(header: &str, ptx: &str, is_packed: bool) -> BTreeMap<OsString, String> {
    const START: &str = ".visible .entry ";
    let mut sections = ptx.split(START);
    let (tables, declarations): (Vec<_>, Vec<_>) = (sections.next().unwrap_or_default())
        .split_inclusive('\n')
        .partition(|line| line.starts_with(".global"));
    let module = |(number, entry): (usize, &str)| {
        let name = entry.split('(').next().unwrap_or_default();
        // Rust cannot say that a kernel's registers must leave room for 1024 threads. A patch may
        // have that many. A tile of packed values just fits too, which keeps more warps in flight.
        let bound = match name.split('_').next() {
            Some("patches") => "\n)\n.maxntid 1024\n",
            Some("tiles") if is_packed => "\n)\n.maxntid 1024\n",
            _ => "\n)\n",
        };
        let entry = entry
            .replacen("\n)\n", bound, 1)
            // The parameter's name is in every load from it, and the entry's number in every label.
            .replace(&format!("{name}_param_0"), "args")
            .replace(&format!("$L__BB{number}_"), "$L");
        let body = with_tables(&tables, name, format!("{START}{entry}"));
        (format!("{name}.ptx").into(), header.to_owned() + &declarations.concat() + &body)
    };
    sections.enumerate().map(module).collect()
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
