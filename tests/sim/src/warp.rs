//! Runs one warp.
//!
//! Each lane has its own position. The lanes that are furthest behind run together, so those that
//! took different branches meet again where the branches join. Lanes at an instruction that spans
//! the warp wait for the rest.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use crate::alu::{LANES, lanes, low_bits};
use crate::collective::check_arrival;
use crate::grid::unwritten;
use crate::memory::Memory;
use crate::parse::{Action, Instruction, Kernel, Slot, Space};
use crate::races::{Access, Actor, History};
use crate::registers::Registers;
use crate::{Fault, Result, banks, code, fault, note};

/// Far more than any of the kernels takes, so that an endless loop fails instead of hanging.
const MAX_STEPS: usize = 1_000_000;

const SECTOR: u64 = 32;
const LINE: u64 = 128;

/// Memory that several threads reach, and their accesses so far.
pub struct Watched {
    pub memory: Memory,
    pub history: RefCell<History>,
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

pub struct Warp<'a> {
    /// Its first lane.
    pub first: Actor,
    registers: Registers,
    /// Positions, each with its lanes, the furthest behind last.
    groups: Vec<(usize, u32)>,
    /// All the lanes that started.
    mask: u32,
    arguments: &'a [Vec<u8>],
    global: &'a Watched,
    shared: &'a Watched,
    /// Each lane's, or one of no size for all.
    local: Vec<Memory>,
    /// While recording, a bit for each byte used of each sector.
    pub sectors: Option<BTreeMap<u64, u32>>,
    /// While recording, the sectors of which it used a byte twice.
    pub touched_again: BTreeSet<u64>,
    pub bank_conflicts: usize,
    /// Its loads of global memory so far.
    loads: usize,
    /// While recording, each line that it has prefetched, and its `loads` when it first did.
    prefetched: BTreeMap<u64, usize>,
    /// While recording, each line that it has loaded, and how many loads after its prefetch that first was.
    pub leads: BTreeMap<u64, Option<usize>>,
}

impl<'a> Warp<'a> {
    pub fn new(
        kernel: &Kernel,
        first: Actor,
        mask: u32,
        registers: Registers,
        arguments: &'a [Vec<u8>],
        [global, shared]: [&'a Watched; 2],
        is_recorded: bool,
    ) -> Self {
        let local_lanes = if kernel.local_bytes == 0 { 1 } else { LANES };
        let local = (0..local_lanes).map(|_| unwritten(kernel.local_bytes)).collect();
        let (groups, sectors) = (vec![(0, mask)], is_recorded.then(BTreeMap::new));
        Self {
            first,
            registers,
            groups,
            mask,
            arguments,
            global,
            shared,
            local,
            sectors,
            touched_again: BTreeSet::new(),
            bank_conflicts: 0,
            loads: 0,
            prefetched: BTreeMap::new(),
            leads: BTreeMap::new(),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.groups.is_empty()
    }

    /// Runs to the end, or to just past a barrier.
    pub fn run(&mut self, kernel: &Kernel) -> Result<()> {
        let mut groups = std::mem::take(&mut self.groups);
        for _ in 0..MAX_STEPS {
            let Some(last) = groups.len().checked_sub(1) else { return Ok(()) };
            // If all are waiting, the instruction reports which lanes are missing.
            let next =
                groups.iter().rposition(|&(position, mask)| !self.waits(kernel, position, mask));
            let (mut position, mask) = groups.remove(next.unwrap_or(last));
            if groups.is_empty() {
                position = self.compute_from(kernel, position, mask);
            }
            let Some(instruction) = kernel.instructions.get(position) else {
                return fault(code::LAUNCH_FAILED, "ran past the last instruction");
            };
            let active = instruction.guard.map_or(mask, |(predicate, wanted)| {
                let set = self.registers[predicate]
                    .iter()
                    .rev()
                    .fold(0, |all, value| all << 1 | *value as u32 & 1);
                mask & if wanted { set } else { !set }
            });
            let mut resume = |position: usize, mask: u32| match groups
                .binary_search_by(|group| position.cmp(&group.0))
            {
                _ if mask == 0 => {}
                Ok(index) => groups[index].1 |= mask,
                Err(index) => groups.insert(index, (position, mask)),
            };
            match instruction.action {
                Action::Barrier if active == self.mask => {
                    self.groups = vec![(position + 1, mask)];
                    self.first.phase += 1;
                    return Ok(());
                }
                Action::Barrier => {
                    return fault(code::LAUNCH_FAILED, "some lanes never reach a barrier");
                }
                Action::Return => resume(position + 1, mask & !active),
                Action::Branch(target) => {
                    resume(position + 1, mask & !active);
                    resume(target, active);
                }
                Action::BranchIndexed { index, ref targets } => {
                    resume(position + 1, mask & !active);
                    for lane in lanes(active) {
                        let Some(&target) =
                            targets.get(self.registers[index][lane] as u32 as usize)
                        else {
                            return fault(
                                code::LAUNCH_FAILED,
                                "a branch's index is past its table",
                            );
                        };
                        resume(target, 1 << lane);
                    }
                }
                ref action => {
                    resume(position + 1, mask);
                    self.execute(action, active).map_err(|fault| Fault {
                        message: format!("`{}`: {}", instruction.text, fault.message),
                        ..fault
                    })?;
                }
            }
        }
        fault(code::LAUNCH_FAILED, "the kernel does not end")
    }

    /// Runs the unguarded arithmetic that starts at a position, which needs no scheduling. Returns its end.
    fn compute_from(&mut self, kernel: &Kernel, mut position: usize, mask: u32) -> usize {
        while let Some(Instruction { guard: None, action, .. }) = kernel.instructions.get(position)
            && let Action::Compute { operation, out, inputs } = action
        {
            operation(&mut self.registers, *out, *inputs, mask);
            position += 1;
        }
        position
    }

    fn waits(&self, kernel: &Kernel, position: usize, mask: u32) -> bool {
        match kernel.instructions.get(position).map(|instruction| &instruction.action) {
            Some(Action::Collective { kind, inputs, .. }) => {
                let last = &self.registers[inputs[inputs.len() - 1]];
                lanes(mask).any(|lane| kind.members(last[lane]) & !mask != 0)
            }
            Some(Action::LoadMatrices { .. }) => mask != u32::MAX,
            Some(Action::Barrier) => mask != self.mask,
            _ => false,
        }
    }

    fn space(&self, space: Space, lane: usize) -> &Memory {
        match space {
            Space::Global => &self.global.memory,
            Space::Shared => &self.shared.memory,
            Space::Local => &self.local[lane % self.local.len()],
        }
    }

    /// The address of a lane's access, which must race with no other.
    fn access(
        &mut self,
        space: Space,
        (base, offset): (Slot, u64),
        lane: usize,
        size: usize,
        access: Access,
    ) -> Result<u64> {
        let address = self.registers[base][lane].wrapping_add(offset);
        if !address.is_multiple_of(size as u64) {
            return fault(
                code::MISALIGNED_ADDRESS,
                format!("{address:#x} is misaligned for {size} bytes"),
            );
        }
        if let (Some(sectors), Space::Global) = (&mut self.sectors, space) {
            let (sector, bytes) =
                (address - address % SECTOR, u32::MAX >> (32 - size) << (address % SECTOR));
            let used = sectors.entry(sector).or_default();
            self.touched_again.extend((*used & bytes != 0).then_some(sector));
            *used |= bytes;
        }
        let watched = match space {
            Space::Global => self.global,
            Space::Shared => self.shared,
            Space::Local => return Ok(address),
        };
        let actor = Actor { thread: self.first.thread + lane as u32, ..self.first };
        match watched.history.borrow_mut().add(actor, address, size, access) {
            Ok(()) => Ok(address),
            Err(reason) => fault(code::LAUNCH_FAILED, format!("a race at {address:#x}: {reason}")),
        }
    }

    fn execute(&mut self, action: &Action, active: u32) -> Result<()> {
        let mut buffer = [0; 32];
        if self.sectors.is_some() {
            self.bank_conflicts += banks::of_action(action, &self.registers, active);
        }
        match *action {
            Action::Compute { ref operation, out, inputs: [a, b, c] } => {
                operation(&mut self.registers, out, [a, b, c], active);
            }
            Action::Split { outs: [low, high], input, half_bits } => {
                let values = self.registers[input];
                self.registers.set(low, &values.map(|value| low_bits(value, half_bits)), active);
                self.registers.set(
                    high,
                    &values.map(|value| low_bits(value >> half_bits, half_bits)),
                    active,
                );
            }
            Action::LoadParameter { ref outs, bytes, parameter, offset } => {
                for (&out, field) in
                    outs.iter().zip(self.arguments[parameter][offset..].chunks(bytes))
                {
                    self.registers.set(out, &[little_endian(field); LANES], active);
                }
            }
            Action::Load { space, ref outs, bytes, signed, is_read_only, base, offset } => {
                let access = if is_read_only { Access::ReadOnlyLoad } else { Access::Load };
                let buffer = &mut buffer[..outs.len() * bytes];
                if space == Space::Global {
                    note(|record| {
                        record.bytes_loaded += buffer.len() * active.count_ones() as usize
                    });
                }
                for lane in lanes(active) {
                    let address = self.access(space, (base, offset), lane, buffer.len(), access)?;
                    self.space(space, lane).read(address, buffer)?;
                    if self.sectors.is_some() && space == Space::Global {
                        let line = address - address % LINE;
                        self.leads
                            .entry(line)
                            .or_insert(self.prefetched.get(&line).map(|then| self.loads - then));
                    }
                    for (&out, field) in outs.iter().zip(buffer.chunks(bytes)) {
                        let spare = if signed { 64 - 8 * bytes } else { 0 };
                        self.registers[out][lane] =
                            ((little_endian(field) << spare) as i64 >> spare) as u64;
                    }
                }
                self.loads += usize::from(space == Space::Global);
            }
            Action::Prefetch { base, offset } => {
                for lane in lanes(active) {
                    let address = self.registers[base][lane].wrapping_add(offset);
                    self.global.memory.read(address, &mut buffer[..1])?;
                    if self.sectors.is_some() {
                        self.prefetched.entry(address - address % LINE).or_insert(self.loads);
                    }
                }
            }
            Action::Store { space, ref inputs, bytes, base, offset } => {
                let buffer = &mut buffer[..inputs.len() * bytes];
                for lane in lanes(active) {
                    for (&input, field) in inputs.iter().zip(buffer.chunks_mut(bytes)) {
                        field.copy_from_slice(&self.registers[input][lane].to_le_bytes()[..bytes]);
                    }
                    let address = self.access(
                        space,
                        (base, offset),
                        lane,
                        buffer.len(),
                        Access::Store(buffer),
                    )?;
                    self.space(space, lane).write(address, buffer)?;
                }
            }
            Action::Join { out, ref inputs, bits } => {
                let joined = |lane: usize| {
                    inputs.iter().rev().fold(0, |all, &input| {
                        all << bits | low_bits(self.registers[input][lane], bits)
                    })
                };
                self.registers.set(out, &std::array::from_fn(joined), active);
            }
            Action::Atomic { update, out, base, offset, input } => {
                for lane in lanes(active) {
                    let address =
                        self.access(Space::Global, (base, offset), lane, 4, Access::Atomic)?;
                    let operand = self.registers[input][lane] as u32;
                    self.registers[out][lane] =
                        self.global.memory.update(address, |old| update(old, operand))?.into();
                }
            }
            Action::Collective { kind, ref outs, ref inputs } => {
                let inputs: Vec<_> = inputs.iter().map(|&input| &self.registers[input]).collect();
                let results = (0..outs.len()).map(|output| kind.compute(&inputs, output, active));
                for (&out, values) in outs.iter().zip(results.collect::<Result<Vec<_>>>()?) {
                    self.registers.set(out, &values, active);
                }
            }
            // Lane `8m + r` names row `r` of matrix `m`, whose four words go to lanes `4r` on.
            Action::LoadMatrices { ref outs, base, offset } => {
                check_arrival(u32::MAX, 0, active)?;
                let mut words = Vec::new();
                for lane in 0..8 * outs.len() {
                    let address =
                        self.access(Space::Shared, (base, offset), lane, 16, Access::Load)?;
                    self.shared.memory.read(address, &mut buffer[..16])?;
                    words.extend(buffer[..16].chunks(4).map(little_endian));
                }
                for (&out, values) in outs.iter().zip(words.as_chunks().0) {
                    self.registers.set(out, values, active);
                }
            }
            Action::Barrier | Action::Branch(_) | Action::BranchIndexed { .. } | Action::Return => {
                unreachable!("`run` handles control flow")
            }
        }
        Ok(())
    }
}
