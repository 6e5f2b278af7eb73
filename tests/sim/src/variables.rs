//! The arrays that a module declares: tables in global memory, and each thread's local memory.

use crate::memory::{Allocation, Memory};

/// Where local memory lies among generic addresses. Nothing else is reached by a generic address.
pub const LOCAL_WINDOW: u64 = 0x5e00_0000_0000;
/// Where a module's first table lies, well below any allocation.
const TABLES: u64 = 0x6000_0000_0000;
/// Far enough that an index out of range misses the next table.
const TABLE_PITCH: u64 = 1 << 32;

/// The name and size in what follows a state space: `.align 4 .b8 name[size]`.
pub fn array(declaration: &str) -> Option<(&str, usize)> {
    let [".align", _, ".b8", array] = declaration.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let (name, size) = array.strip_suffix(']')?.split_once('[')?;
    Some((name, size.parse().ok()?))
}

/// A module's tables, from its `.global` lines: their names, and their memory in the same order.
pub fn tables<'a>(lines: &[&'a str]) -> Option<(Vec<&'a str>, Memory)> {
    let (mut names, mut memory) = (Vec::new(), Memory(Vec::new()));
    for (line, start) in lines.iter().zip((TABLES..).step_by(TABLE_PITCH as usize)) {
        let (declaration, values) = line.strip_prefix(".global")?.split_once('=')?;
        let (name, size) = array(declaration)?;
        let values = values.trim().strip_prefix('{')?.strip_suffix("};")?.split(',');
        let bytes: Vec<u8> =
            values.map(|value| value.trim().parse().ok()).collect::<Option<_>>()?;
        names.push(name);
        memory.0.push(Allocation::new(0, start, size).into());
        // What an initializer leaves out is zero.
        memory.fill(start, size, 0).and_then(|()| memory.write(start, &bytes)).ok()?;
    }
    Some((names, memory))
}
