//! Makes a module's text from an embedded template and a kernel's constants.

use std::fmt::Write;
use std::io::read_to_string;
use std::sync::OnceLock;

use lzma_rust2::LzmaReader;
use mxcast_kernels::internal::Key;

use super::tier::Target;

/// Each template's name and compressed text, in the order of the names.
static TEMPLATES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/templates.rs"));

fn template(name: &str) -> Option<&'static str> {
    static TEXTS: [OnceLock<Option<String>>; TEMPLATES.len()] = [const { OnceLock::new() }; _];
    let index = TEMPLATES.binary_search_by_key(&name, |(name, _)| name).ok()?;
    let reader = || LzmaReader::new_mem_limit(TEMPLATES[index].1, u32::MAX, None);
    TEXTS[index].get_or_init(|| reader().and_then(read_to_string).ok()).as_deref()
}

/// What is handed to the driver.
pub struct Module {
    pub entry: &'static str,
    pub text: String,
}

/// The module of a key, whose generation the target must have; `None` if no template serves it.
///
/// In a template, `#` starts:
///
/// - `#NAME;`, the value of a constant;
/// - `#from:NN` or `#below:NN`, which keep their line only on those generations;
/// - `#launch_bounds`, the directives that limit registers.
pub fn module(Target { name, ptx_version }: Target, key: &Key) -> Option<Module> {
    let entry = key.template()?.name;
    let template = template(entry)?;
    let mut text = format!("// {name}/{key}\n.version {ptx_version}\n.target {name}\n");
    text.reserve(template.len());
    for line in template.split_inclusive('\n') {
        bind_line(line, key, &mut text)?;
    }
    Some(Module { entry, text })
}

fn bind_line(line: &str, key: &Key, text: &mut String) -> Option<()> {
    let Some((before, marked)) = line.split_once('#') else {
        text.push_str(line);
        return Some(());
    };
    let (mark, after) = marked.split_at(marked.find([' ', ';', '\n'])?);
    if let Some((side, number)) = mark.split_once(':') {
        let is_reached = key.constants.generation as u32 >= number.parse().ok()?;
        return match (side, is_reached) {
            ("from", true) | ("below", false) => bind_line(after.trim_start(), key, text),
            ("from", false) | ("below", true) => Some(()),
            _ => None,
        };
    }
    if mark != "launch_bounds" {
        return write!(text, "{before}{}{after}", key.constants.placeholder(mark)? as i32).ok();
    }
    writeln!(text, ".maxntid {}", key.kernel.bounds().threads).ok()?;
    let blocks = key.resident_thread_blocks();
    blocks.iter().try_for_each(|blocks| writeln!(text, ".minnctapersm {blocks}")).ok()
}
