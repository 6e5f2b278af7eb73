//! PTX text to a list of instructions on numbered registers.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::alu::{self, Operation};
use crate::collective::Collective;
use crate::memory::Memory;
use crate::variables::{self, LOCAL_WINDOW};
use crate::{Result, code, fault};

/// An index into a warp's registers. Constants and special registers have one too.
pub type Slot = usize;

pub const THREAD_ID: Slot = 0;
/// Along x and y, as is `GRID_BLOCKS`.
pub const BLOCK_ID: [Slot; 2] = [1, 5];
pub const BLOCK_THREADS: Slot = 2;
/// Where a result that is written to `_` goes, and what fills an unused operand.
const SINK: Slot = 3;
pub const GRID_BLOCKS: [Slot; 2] = [4, 6];

/// It changes no result.
const UNROLL_HINT: &str = r#".pragma "nounroll""#;

pub struct Kernel {
    pub name: String,
    /// The whole text that it came from.
    pub module: Arc<str>,
    /// Each parameter's name and size.
    pub parameters: Vec<(String, usize)>,
    /// Its `.maxntid`.
    pub max_threads: Option<u32>,
    /// Its module's tables.
    pub tables: Memory,
    /// The size of each thread's local memory.
    pub local_bytes: usize,
    /// Each slot's value if it is a constant.
    pub slots: Vec<Option<u64>>,
    pub instructions: Vec<Instruction>,
}

pub struct Instruction {
    pub text: String,
    /// The predicate, and the value that it must have.
    pub guard: Option<(Slot, bool)>,
    pub action: Action,
}

pub enum Action {
    Compute {
        operation: Operation,
        out: Slot,
        inputs: [Slot; 3],
    },
    Split {
        outs: [Slot; 2],
        input: Slot,
        half_bits: u32,
    },
    Prefetch {
        base: Slot,
        offset: u64,
    },
    LoadParameter {
        outs: Vec<Slot>,
        bytes: usize,
        parameter: usize,
        offset: usize,
    },
    Load {
        space: Space,
        outs: Vec<Slot>,
        bytes: usize,
        signed: bool,
        is_read_only: bool,
        base: Slot,
        offset: u64,
    },
    Store {
        space: Space,
        inputs: Vec<Slot>,
        bytes: usize,
        base: Slot,
        offset: u64,
    },
    Collective {
        kind: Collective,
        outs: Vec<Slot>,
        inputs: Vec<Slot>,
    },
    LoadMatrices {
        outs: Vec<Slot>,
        base: Slot,
        offset: u64,
    },
    Join {
        out: Slot,
        inputs: Vec<Slot>,
        bits: u32,
    },
    Atomic {
        update: fn(u32, u32) -> u32,
        out: Slot,
        base: Slot,
        offset: u64,
        input: Slot,
    },
    Barrier,
    Branch(usize),
    BranchIndexed {
        index: Slot,
        targets: Vec<usize>,
    },
    Return,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Global,
    Shared,
    Local,
}

/// A module of one kernel, cut off where that kernel's body starts.
pub fn without_instructions(text: &str) -> String {
    let header = text.split_once("\n{\n").map_or(text, |(header, _)| header);
    format!("{header}\n{{\n}}")
}

/// `newest` is the last version of PTX that the driver knows.
pub fn module(text: &str, capability: (u32, u32), newest: (u32, u32)) -> Result<Vec<Kernel>> {
    let whole = Arc::from(text);
    let (table_lines, lines): (Vec<_>, Vec<_>) = (text.lines())
        .map(|line| line.split("//").next().unwrap_or_default())
        .partition(|line| line.starts_with(".global"));
    let Some((names, tables)) = variables::tables(&table_lines) else {
        return fault(code::INVALID_PTX, format!("unknown declarations: {table_lines:?}"));
    };
    let text = lines.join("\n");
    let mut sections = text.split(".visible .entry");
    let header: Vec<_> = sections.next().unwrap_or_default().split_whitespace().collect();
    let [".version", version, ".target", target, ".address_size", "64", ref rest @ ..] = header[..]
    else {
        return fault(code::INVALID_PTX, format!("unknown header: {header:?}"));
    };
    let numbers = version
        .split_once('.')
        .and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
    if numbers.is_none_or(|numbers| numbers > newest) {
        return fault(
            code::UNSUPPORTED_PTX_VERSION,
            format!("this driver does not know PTX {version}"),
        );
    }
    let shared = match rest {
        [] => None,
        [".extern", ".shared", ".align", "16", ".b8", array] => array.strip_suffix("[];"),
        _ => return fault(code::INVALID_PTX, format!("unknown declarations: {rest:?}")),
    };
    let starts = tables.0.iter().map(|table| table.start);
    let symbols: Vec<_> = names.into_iter().zip(starts).chain(shared.zip(Some(0))).collect();
    // A target that ends in `f` is for one family alone, and 10.1 is not of that of 10.0. One that ends
    // in `a` is for one capability alone.
    match target
        .strip_prefix("sm_")
        .and_then(|number| number.trim_end_matches(['a', 'f']).parse::<u32>().ok())
    {
        Some(number)
            if (number / 10, number % 10) <= capability
                && (!target.ends_with('a') || (number / 10, number % 10) == capability)
                && (!target.ends_with('f')
                    || number / 10 == capability.0 && capability != (10, 1)) => {}
        _ => return fault(code::INVALID_PTX, format!("this device cannot run {target}")),
    }
    sections
        .map(|entry| {
            kernel(entry, &whole, &symbols, &tables)
                .or_else(|message| fault(code::INVALID_PTX, message))
        })
        .collect()
}

fn kernel(
    entry: &str,
    module: &Arc<str>,
    symbols: &[(&str, u64)],
    tables: &Memory,
) -> std::result::Result<Kernel, String> {
    let malformed = || format!("malformed entry: {}", entry.lines().next().unwrap_or_default());
    let (name, rest) = entry.split_once('(').ok_or_else(malformed)?;
    let (parameters, body) = rest.split_once(')').ok_or_else(malformed)?;
    let parameters =
        parameters.split(',').map(parameter).collect::<Option<_>>().ok_or_else(malformed)?;

    let (max_threads, body) = match body.trim_start().strip_prefix(".maxntid") {
        Some(rest) => {
            let (threads, body) = rest.split_once('{').ok_or_else(malformed)?;
            // `.minnctapersm` only guides the allocation of registers.
            let threads = threads.split(".minnctapersm").next().unwrap_or_default();
            (Some(threads.trim().parse().map_err(|_| malformed())?), body)
        }
        None => (None, body),
    };

    let special = [
        ("%tid.x", THREAD_ID),
        ("%ctaid.x", BLOCK_ID[0]),
        ("%ctaid.y", BLOCK_ID[1]),
        ("%ntid.x", BLOCK_THREADS),
        ("_", SINK),
        ("%nctaid.x", GRID_BLOCKS[0]),
        ("%nctaid.y", GRID_BLOCKS[1]),
    ];
    let mut scope = Scope {
        parameters,
        slots: vec![None; special.len()],
        names: special.map(|(name, slot)| (name.to_owned(), slot)).into(),
        arrays: Vec::new(),
        labels: HashMap::new(),
        tables: HashMap::new(),
    };
    for &(name, address) in symbols {
        scope.add(name.to_owned(), Some(address));
    }
    let (mut statements, mut local_bytes) = (Vec::new(), 0);
    for statement in body.split(';') {
        // Scopes only ever hold short-lived temporaries, so their names can be shared.
        let trim =
            |text: &str| text.trim_start_matches(['{', '}', ' ', '\t', '\n']).trim_end().to_owned();
        let mut statement = trim(statement);
        while let Some((label, rest)) =
            statement.split_once(':').filter(|(label, _)| is_identifier(label))
        {
            if let Some(targets) = rest.trim().strip_prefix(".branchtargets") {
                scope.tables.insert(label.to_owned(), targets.to_owned());
                statement.clear();
            } else {
                scope.labels.insert(label.to_owned(), statements.len());
                statement = trim(rest);
            }
        }
        if let Some(declaration) = statement.strip_prefix(".reg") {
            scope
                .declare(declaration)
                .ok_or_else(|| format!("unknown declaration: {statement}"))?;
        } else if let (Some((name, size)), 0) =
            (statement.strip_prefix(".local").and_then(variables::array), local_bytes)
        {
            scope.add(name.to_owned(), Some(0));
            local_bytes = size;
        } else if !statement.is_empty() && statement != UNROLL_HINT {
            statements.push(statement);
        }
    }
    let decode = |text: String| {
        scope.instruction(&text).ok_or_else(|| format!("unknown instruction: {text}"))
    };
    let instructions = statements.into_iter().map(decode).collect::<std::result::Result<_, _>>()?;
    Ok(Kernel {
        name: name.trim().to_owned(),
        module: Arc::clone(module),
        parameters: scope.parameters,
        max_threads,
        tables: Memory(tables.0.clone()),
        local_bytes,
        slots: scope.slots,
        instructions,
    })
}

fn is_identifier(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_$".contains(&byte))
}

fn parameter(declaration: &str) -> Option<(String, usize)> {
    match declaration.split_whitespace().collect::<Vec<_>>()[..] {
        [".param", ".align", ..] => {
            let (name, size) = variables::array(declaration.trim().strip_prefix(".param")?)?;
            Some((name.to_owned(), size))
        }
        [".param", ".f32", name] => Some((name.to_owned(), 4)),
        [".param", kind, .., name] => {
            Some((name.to_owned(), access_bytes(kind.strip_prefix('.')?)?))
        }
        _ => None,
    }
}

fn access_bytes(kind: &str) -> Option<usize> {
    let bits: usize = kind.strip_prefix(['b', 'u', 's'])?.parse().ok()?;
    [8, 16, 32, 64].contains(&bits).then_some(bits / 8)
}

fn constant(text: &str) -> Option<u64> {
    match ["0x", "0f", "0d"].into_iter().find_map(|prefix| text.strip_prefix(prefix)) {
        Some(hex) => u64::from_str_radix(hex.trim_end_matches('U'), 16).ok(),
        None => text.parse::<i128>().ok().map(|value| value as u64),
    }
}

/// Splits at the commas that are outside braces.
fn split_operands(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_separator = |character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && depth == 0
    };
    text.split(is_separator).map(str::trim).filter(|operand| !operand.is_empty()).collect()
}

fn address(operand: &str) -> Option<(&str, u64)> {
    let inside = operand.strip_prefix('[')?.strip_suffix(']')?;
    inside
        .split_once('+')
        .map_or(Some((inside, 0)), |(base, offset)| Some((base, constant(offset)?)))
}

struct Scope {
    parameters: Vec<(String, usize)>,
    slots: Vec<Option<u64>>,
    names: HashMap<String, Slot>,
    /// For registers that are declared as `NAME<COUNT>`, the name and their slots.
    arrays: Vec<(String, Range<Slot>)>,
    labels: HashMap<String, usize>,
    /// The labels in each table of branch targets.
    tables: HashMap<String, String>,
}

impl Scope {
    fn add(&mut self, name: String, value: Option<u64>) -> Slot {
        *self.names.entry(name).or_insert_with(|| {
            self.slots.push(value);
            self.slots.len() - 1
        })
    }

    fn declare(&mut self, declaration: &str) -> Option<()> {
        let [_, name] = declaration.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        match name.strip_suffix('>').and_then(|name| name.split_once('<')) {
            Some((prefix, count)) => {
                let slots = self.slots.len()..self.slots.len() + count.parse::<usize>().ok()?;
                self.slots.resize(slots.end, None);
                self.arrays.push((prefix.to_owned(), slots));
            }
            None => _ = self.add(name.to_owned(), None),
        }
        Some(())
    }

    fn slot(&mut self, operand: &str) -> Option<Slot> {
        let in_array = |(prefix, slots): &(String, Range<Slot>)| {
            slots.clone().nth(operand.strip_prefix(prefix.as_str())?.parse().ok()?)
        };
        if let Some(slot) = self.arrays.iter().find_map(in_array) {
            return Some(slot);
        }
        match constant(operand) {
            Some(value) => Some(self.add(operand.to_owned(), Some(value))),
            None => self.names.get(operand).copied(),
        }
    }

    /// The slots of a register, or of a vector in braces.
    fn vector(&mut self, operand: &str) -> Option<Vec<Slot>> {
        operand
            .trim_matches(['{', '}'])
            .split(',')
            .map(|element| self.slot(element.trim()))
            .collect()
    }

    fn instruction(&mut self, text: &str) -> Option<Instruction> {
        let (mut guard, mut rest) = (None, text);
        if let Some(guarded) = text.strip_prefix('@') {
            let predicate;
            (predicate, rest) = guarded.split_once(char::is_whitespace)?;
            guard =
                Some((self.slot(predicate.trim_start_matches('!'))?, !predicate.starts_with('!')));
        }
        let (opcode, operands) =
            rest.trim().split_once(char::is_whitespace).unwrap_or((rest.trim(), ""));
        let action =
            self.action(&opcode.split('.').collect::<Vec<_>>(), &split_operands(operands))?;
        Some(Instruction { text: text.to_owned(), guard, action })
    }

    /// The registers of an access whose opcode ends in `shape`, and the size of each.
    fn accessed(&mut self, shape: &[&str], registers: &str) -> Option<(Vec<Slot>, usize)> {
        let (count, kind) = match *shape {
            [kind] => (1, kind),
            ["v2", kind] => (2, kind),
            ["v4", kind] => (4, kind),
            _ => return None,
        };
        Some((self.vector(registers).filter(|slots| slots.len() == count)?, access_bytes(kind)?))
    }

    fn atomic(&mut self, name: &str, out: &str, to: &str, input: &str) -> Option<Action> {
        let update = match name {
            "max" => u32::max,
            "add" => u32::wrapping_add,
            _ => return None,
        };
        let ((base, offset), out, input) = (address(to)?, self.slot(out)?, self.slot(input)?);
        Some(Action::Atomic { update, out, base: self.slot(base)?, offset, input })
    }

    fn action(&mut self, opcode: &[&str], operands: &[&str]) -> Option<Action> {
        let space = match opcode.iter().skip(1).find(|&&word| word != "volatile") {
            Some(&"shared") => Space::Shared,
            Some(&"local") => Space::Local,
            _ => Space::Global,
        };
        if let (Some((kind, out_count, input_count)), [outs, inputs @ ..]) =
            (Collective::decode(opcode), operands)
        {
            let inputs =
                inputs.iter().map(|input| self.vector(input)).collect::<Option<Vec<_>>>()?.concat();
            let outs = self.vector(outs)?;
            let fits = (outs.len(), inputs.len()) == (out_count, input_count);
            return fits.then_some(Action::Collective { kind, outs, inputs });
        }
        Some(match (opcode, operands) {
            (["barrier", "sync"], ["0"]) => Action::Barrier,
            (["red", "global", name, "u32"], [to, input]) => self.atomic(name, "_", to, input)?,
            // Threads run one at a time, which is the strongest order.
            (["atom", "acq_rel", "gpu", "global", name, "u32"], [out, to, input]) => {
                self.atomic(name, out, to, input)?
            }
            (
                [
                    "ldmatrix",
                    "sync",
                    "aligned",
                    "m8n8",
                    count @ ("x1" | "x2" | "x4"),
                    "shared",
                    "b16",
                ],
                [outs, from],
            ) => {
                let (outs, (base, offset)) = (self.vector(outs)?, address(from)?);
                let fits = count[1..].parse() == Ok(outs.len());
                fits.then_some(Action::LoadMatrices { outs, base: self.slot(base)?, offset })?
            }
            (["prefetch", "global", "L2"], [from]) => {
                let (base, offset) = address(from)?;
                Action::Prefetch { base: self.slot(base)?, offset }
            }
            (["ret"], []) => Action::Return,
            (["bra"] | ["bra", "uni"], [label]) => Action::Branch(*self.labels.get(*label)?),
            (["brx", "idx"], [index, table]) => {
                let targets = self
                    .tables
                    .get(*table)?
                    .split(',')
                    .map(|label| self.labels.get(label.trim()).copied());
                Action::BranchIndexed {
                    targets: targets.collect::<Option<_>>()?,
                    index: self.slot(index)?,
                }
            }
            (["ld", "param", shape @ ..], [registers, from]) if !shape.last()?.starts_with('s') => {
                let ((outs, bytes), (name, offset)) =
                    (self.accessed(shape, registers)?, address(from)?);
                let parameter = self.parameters.iter().position(|(known, _)| known == name)?;
                let fits = offset as usize + outs.len() * bytes <= self.parameters[parameter].1;
                fits.then_some(Action::LoadParameter {
                    outs,
                    bytes,
                    parameter,
                    offset: offset as usize,
                })?
            }
            (
                ["ld", "global", "nc", shape @ ..]
                | ["ld", "volatile", "local", shape @ ..]
                | ["ld", "global" | "shared" | "local", shape @ ..],
                [registers, from],
            ) => {
                let ((outs, bytes), (base, offset)) =
                    (self.accessed(shape, registers)?, address(from)?);
                Action::Load {
                    space,
                    outs,
                    bytes,
                    signed: shape.last()?.starts_with('s'),
                    is_read_only: opcode.contains(&"nc"),
                    base: self.slot(base)?,
                    offset,
                }
            }
            (["st", "global" | "shared" | "local", shape @ ..], [to, registers]) => {
                let ((inputs, bytes), (base, offset)) =
                    (self.accessed(shape, registers)?, address(to)?);
                Action::Store { space, inputs, bytes, base: self.slot(base)?, offset }
            }
            // The only generic addresses are of local memory; any other is out of its bounds.
            (["st", shape @ ..], [to, registers]) => {
                let ((inputs, bytes), (base, offset)) =
                    (self.accessed(shape, registers)?, address(to)?);
                let (base, offset) = (self.slot(base)?, offset.wrapping_sub(LOCAL_WINDOW));
                Action::Store { space: Space::Local, inputs, bytes, base, offset }
            }
            (["mov", kind], [outs, input]) if outs.starts_with('{') => Action::Split {
                outs: self.vector(outs)?.try_into().ok()?,
                input: self.slot(input)?,
                half_bits: access_bytes(kind)? as u32 * 4,
            },
            (["mov", kind], [out, inputs]) if inputs.starts_with('{') => {
                let inputs = self.vector(inputs)?;
                Action::Join {
                    out: self.slot(out)?,
                    bits: (8 * access_bytes(kind)? / inputs.len()) as u32,
                    inputs,
                }
            }
            (["lop3", "b32"], [out, a, b, c, table]) => Action::Compute {
                operation: alu::lookup_logic(constant(table)?),
                out: self.slot(out)?,
                inputs: [self.slot(a)?, self.slot(b)?, self.slot(c)?],
            },
            (_, [out, given @ ..]) => {
                let (operation, mut inputs) = (alu::decode(opcode, given.len())?, [SINK; 3]);
                for (input, operand) in inputs.iter_mut().zip(given) {
                    *input = self.slot(operand)?;
                }
                Action::Compute { operation, out: self.slot(out)?, inputs }
            }
            _ => return None,
        })
    }
}
