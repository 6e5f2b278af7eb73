//! No import runs against the layers that docs/architecture.md draws.

use std::fs;
use std::path::{Path, PathBuf};

fn files_in(path: &Path, found: &mut Vec<PathBuf>) {
    match path.read_dir() {
        Ok(entries) => entries.for_each(|entry| files_in(&entry.unwrap().path(), found)),
        Err(_) => found.extend(
            path.extension().is_some_and(|end| end == "rs" || end == "py").then(|| path.into()),
        ),
    }
}

/// Each row of the table in the manual: a folder, and the layers in it from the lowest up.
fn layers() -> Vec<(String, Vec<Vec<String>>)> {
    let page = fs::read_to_string("docs/architecture.md").unwrap();
    let table = page.split_once("| Folder | Layers, from the lowest |").unwrap().1.lines().skip(2);
    let names =
        |text: &str| text.split('`').skip(1).step_by(2).map(str::to_owned).collect::<Vec<_>>();
    let row = |line: &str| {
        let (folder, layers) = line.strip_prefix('|')?.split_once('|')?;
        Some((names(folder).remove(0), layers.split('→').map(names).collect()))
    };
    table.map_while(row).collect()
}

/// Whether some code, without its comments, names a module of its own crate or package.
fn names_module(file: &Path, depth: usize, module: &str) -> bool {
    let text = fs::read_to_string(file).unwrap();
    let code = text
        .lines()
        .filter(|line| !["//", "#"].iter().any(|mark| line.trim_start().starts_with(mark)));
    let prefixes = match file.extension().unwrap() == "py" {
        true => vec![
            format!("from {}", ".".repeat(depth)),
            format!("from {} import ", ".".repeat(depth)),
        ],
        false => vec!["crate::".to_owned(), "crate::{".to_owned(), "super::".repeat(depth)],
    };
    let is_named = |line: &str, prefix: &String| {
        line.match_indices(&format!("{prefix}{module}")).any(|(at, found)| {
            let is_word_part = |each: char| each.is_alphanumeric() || each == '_';
            !line[at + found.len()..].starts_with(is_word_part) && !line[..at].ends_with("::")
        })
    };
    code.into_iter().any(|line| prefixes.iter().any(|prefix| is_named(line, prefix)))
}

#[test]
fn a_module_imports_only_from_layers_below_its_own() {
    let (table, mut faults) = (layers(), Vec::new());
    assert_eq!(table.len(), 3);
    for (folder, layers) in table {
        let mut uses_lower = false;
        for (level, module) in layers
            .iter()
            .enumerate()
            .flat_map(|(level, all)| all.iter().map(move |each| (level, each)))
        {
            let mut files = Vec::new();
            match module.strip_suffix('*') {
                Some(start) => {
                    files_in(Path::new(&folder), &mut files);
                    files.retain(|file| {
                        file.to_string_lossy().starts_with(&format!("{folder}{start}"))
                    });
                }
                None => files_in(&Path::new(&folder).join(module), &mut files),
            }
            assert!(!files.is_empty(), "{folder}{module} has no code");
            for file in &files {
                let is_root = file.ends_with("mod.rs");
                let depth =
                    file.strip_prefix(&folder).unwrap().components().count() - usize::from(is_root);
                let imports =
                    |other: &&String| *other != module && names_module(file, depth, other);
                faults.extend(
                    layers[level..]
                        .iter()
                        .flatten()
                        .filter(imports)
                        .map(|other| format!("{} imports {other}", file.display())),
                );
                uses_lower |= layers[..level].iter().flatten().any(|other| imports(&other));
            }
        }
        assert!(uses_lower, "no import at all was found in {folder}");
    }
    assert_eq!(faults, [""; 0]);
}
