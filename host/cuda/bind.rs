//! Makes a module's text from an embedded template and a kernel's constants.

use std::fmt::Write;

use mxcast_kernels::internal::{KernelId, Key};

use super::Tier;

/// Each template's name and text, in order.
static TEMPLATES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/templates.rs"));

/// What is handed to the driver.
pub struct Module {
    pub entry: &'static str,
    pub text: String,
}

/// The module of a key, whose generation must be the tier's; `None` if no template serves it.
///
/// In a template, `#` starts:
///
/// - `#NAME;`, the value of a constant;
/// - `#from:NN` or `#below:NN`, which keep their line only on those generations;
/// - `#launch_bounds`, a line for the directive that limits registers, if there is one.
pub fn module(tier: Tier, key: &Key) -> Option<Module> {
    let entry = key.template()?.name;
    let (_, template) = TEMPLATES[TEMPLATES.binary_search_by_key(&entry, |(name, _)| name).ok()?];
    let mut text = format!("// {tier}/{key}\n.version {}\n.target {tier}\n", tier.ptx_version());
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
    match (mark, key.threads_to_fit()) {
        // Without the second line, `ptxas` may spill to make room for yet more threads.
        ("launch_bounds", Some(threads)) if key.kernel == KernelId::MatmulMma => {
            writeln!(text, ".maxntid {threads}\n.minnctapersm 1").ok()
        }
        ("launch_bounds", Some(threads)) => writeln!(text, ".maxntid {threads}").ok(),
        ("launch_bounds", None) => Some(()),
        _ => write!(text, "{before}{}{after}", key.constants.placeholder(mark)? as i32).ok(),
    }
}
