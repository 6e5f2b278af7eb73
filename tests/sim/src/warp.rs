//! Runs a kernel, one warp at a time.
//!
//! Each lane has its own position. The lanes that are furthest behind run together, so those that
//! took different branches meet again where the branches join. Lanes at a shuffle wait for the rest.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::alu::{LANES, Lanes, low_bits};
use crate::memory::{Allocation, Memory};
use crate::parse::{
    Action, BLOCK_ID, BLOCK_THREADS, GRID_BLOCKS, Kernel, Shuffle, Slot, Space, THREAD_ID,
};
use crate::{Fault, Launch, Result, code, fault, note};

/// Far more than any of the kernels takes, so that an endless loop fails instead of hanging.
const MAX_STEPS: usize = 1_000_000;

const SECTOR: u64 = 32;

/// The thread blocks to run, which end with the grid, and what each has.
pub struct Shape {
    pub blocks: Range<u32>,
    pub threads: u32,
    pub shared_bytes: u32,
}

pub fn launch(kernel: &Kernel, shape: Shape, arguments: &[&[u8]], memory: &Memory) -> Result<()> {
    let junk = |slot: usize, lane: usize| {
        ((slot * LANES + lane + 1) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    let slots = kernel.slots.iter().enumerate();
    let mut fresh: Vec<Lanes> = slots
        .map(|(slot, constant)| std::array::from_fn(|lane| constant.unwrap_or(junk(slot, lane))))
        .collect();
    fresh[BLOCK_THREADS] = [shape.threads.into(); LANES];
    fresh[GRID_BLOCKS] = [shape.blocks.end.into(); LANES];
    let memory = &Memory([&memory.0[..], &kernel.tables.0].concat());
    let unwritten = |bytes: usize| Memory(vec![Allocation::new(0, 0, bytes).into()]);
    let local_lanes = if kernel.local_bytes == 0 { 1 } else { LANES };
    let mut is_recorded = false;
    note(|record| {
        let (kernel, target) = (kernel.name.clone(), kernel.target.clone());
        record.launches.push(Launch { kernel, target, sectors: Vec::new() });
        is_recorded = true;
    });
    for block in shape.blocks {
        let shared = unwritten(shape.shared_bytes as usize);
        let start = |first: u32| {
            let mut registers = fresh.clone();
            registers[THREAD_ID] = std::array::from_fn(|lane| u64::from(first) + lane as u64);
            registers[BLOCK_ID] = [block.into(); LANES];
            let mask = u32::MAX >> (LANES as u32).saturating_sub(shape.threads - first);
            Warp {
                number: first / 32,
                registers,
                groups: vec![(0, mask)],
                mask,
                arguments,
                memory,
                shared: &shared,
                local: (0..local_lanes).map(|_| unwritten(kernel.local_bytes)).collect(),
                sectors: is_recorded.then(BTreeMap::new),
            }
        };
        let starts = (0..shape.threads).step_by(LANES);
        let mut waiting = run_to_barrier(kernel, block, starts.clone().map(start))?;
        while !waiting.is_empty() {
            if waiting.len() < starts.len() {
                return fault(
                    code::LAUNCH_FAILED,
                    format!("{}: some warps never reach a barrier", kernel.name),
                );
            }
            waiting = run_to_barrier(kernel, block, waiting.into_iter())?;
        }
    }
    Ok(())
}

/// Runs each warp as far as it can go, and returns those that stopped at a barrier.
fn run_to_barrier<'a>(
    kernel: &Kernel,
    block: u32,
    warps: impl Iterator<Item = Warp<'a>>,
) -> Result<Vec<Warp<'a>>> {
    let mut waiting = Vec::new();
    for mut warp in warps {
        let place = |fault: Fault, warp: u32| Fault {
            message: format!("{}, block {block}, warp {warp}: {}", kernel.name, fault.message),
            ..fault
        };
        warp.run(kernel).map_err(|fault| place(fault, warp.number))?;
        if !warp.groups.is_empty() {
            waiting.push(warp);
        } else if let Some(sectors) = warp.sectors {
            let used = sectors.iter().map(|(&address, bytes)| (address, bytes.count_ones()));
            note(|record| {
                record
                    .launches
                    .last_mut()
                    .into_iter()
                    .for_each(|launch| launch.sectors.extend(used.clone()))
            });
        }
    }
    Ok(waiting)
}

fn lanes(mask: u32) -> impl Iterator<Item = usize> {
    (0..LANES).filter(move |lane| mask >> lane & 1 == 1)
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

struct Warp<'a> {
    number: u32,
    registers: Vec<Lanes>,
    /// Positions, each with its lanes, the furthest behind last.
    groups: Vec<(usize, u32)>,
    /// All the lanes that started.
    mask: u32,
    arguments: &'a [&'a [u8]],
    memory: &'a Memory,
    shared: &'a Memory,
    /// Each lane's, or one of no size for all.
    local: Vec<Memory>,
    /// While recording, a bit for each byte used of each sector.
    sectors: Option<BTreeMap<u64, u32>>,
}

impl Warp<'_> {
    /// Runs to the end, or to just past a barrier.
    fn run(&mut self, kernel: &Kernel) -> Result<()> {
        let mut groups = std::mem::take(&mut self.groups);
        for _ in 0..MAX_STEPS {
            let Some(last) = groups.len().checked_sub(1) else { return Ok(()) };
            // If all are waiting, the shuffle reports which lanes are missing.
            let next =
                groups.iter().rposition(|&(position, mask)| !self.waits(kernel, position, mask));
            let (position, mask) = groups.remove(next.unwrap_or(last));
            let Some(instruction) = kernel.instructions.get(position) else {
                return fault(code::LAUNCH_FAILED, "ran past the last instruction");
            };
            let active = instruction.guard.map_or(mask, |(predicate, wanted)| {
                lanes(mask)
                    .filter(|&lane| (self.registers[predicate][lane] & 1 == 1) == wanted)
                    .map(|lane| 1 << lane)
                    .sum()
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

    fn waits(&self, kernel: &Kernel, position: usize, mask: u32) -> bool {
        match kernel.instructions.get(position).map(|instruction| &instruction.action) {
            Some(&Action::Shuffle { inputs: [.., members], .. }) => {
                lanes(mask).any(|lane| self.registers[members][lane] as u32 & !mask != 0)
            }
            Some(Action::Barrier) => mask != self.mask,
            _ => false,
        }
    }

    fn space(&self, space: Space, lane: usize) -> &Memory {
        match space {
            Space::Global => self.memory,
            Space::Shared => self.shared,
            Space::Local => &self.local[lane % self.local.len()],
        }
    }

    fn set(&mut self, slot: Slot, values: &Lanes, active: u32) {
        if active == u32::MAX {
            self.registers[slot] = *values;
        } else {
            lanes(active).for_each(|lane| self.registers[slot][lane] = values[lane]);
        }
    }

    /// The address of a lane's access, which is noted if it is recorded.
    fn access(
        &mut self,
        space: Space,
        (base, offset): (Slot, u64),
        lane: usize,
        size: usize,
    ) -> Result<u64> {
        let address = self.registers[base][lane].wrapping_add(offset);
        if !address.is_multiple_of(size as u64) {
            return fault(
                code::MISALIGNED_ADDRESS,
                format!("{address:#x} is misaligned for {size} bytes"),
            );
        }
        if let (Some(sectors), Space::Global) = (&mut self.sectors, space) {
            *sectors.entry(address - address % SECTOR).or_default() |=
                u32::MAX >> (32 - size) << (address % SECTOR);
        }
        Ok(address)
    }

    fn execute(&mut self, action: &Action, active: u32) -> Result<()> {
        let mut buffer = [0; 32];
        match *action {
            Action::Compute { ref operation, out, inputs: [a, b, c] } => {
                let values = operation(&self.registers[a], &self.registers[b], &self.registers[c]);
                self.set(out, &values, active);
            }
            Action::Split { outs: [low, high], input, half_bits } => {
                let values = self.registers[input];
                self.set(low, &values.map(|value| low_bits(value, half_bits)), active);
                self.set(
                    high,
                    &values.map(|value| low_bits(value >> half_bits, half_bits)),
                    active,
                );
            }
            Action::LoadParameter { ref outs, bytes, parameter, offset } => {
                for (&out, field) in
                    outs.iter().zip(self.arguments[parameter][offset..].chunks(bytes))
                {
                    self.set(out, &[little_endian(field); LANES], active);
                }
            }
            Action::Load { space, ref outs, bytes, signed, base, offset } => {
                let buffer = &mut buffer[..outs.len() * bytes];
                if space == Space::Global {
                    note(|record| {
                        record.bytes_loaded += buffer.len() * active.count_ones() as usize
                    });
                }
                for lane in lanes(active) {
                    let address = self.access(space, (base, offset), lane, buffer.len())?;
                    self.space(space, lane).read(address, buffer)?;
                    for (&out, field) in outs.iter().zip(buffer.chunks(bytes)) {
                        let spare = if signed { 64 - 8 * bytes } else { 0 };
                        self.registers[out][lane] =
                            ((little_endian(field) << spare) as i64 >> spare) as u64;
                    }
                }
            }
            Action::Store { space, ref inputs, bytes, base, offset } => {
                let buffer = &mut buffer[..inputs.len() * bytes];
                for lane in lanes(active) {
                    for (&input, field) in inputs.iter().zip(buffer.chunks_mut(bytes)) {
                        field.copy_from_slice(&self.registers[input][lane].to_le_bytes()[..bytes]);
                    }
                    let address = self.access(space, (base, offset), lane, buffer.len())?;
                    self.space(space, lane).write(address, buffer)?;
                }
            }
            Action::Join { out, ref inputs, bits } => {
                let joined = |lane: usize| {
                    inputs.iter().rev().fold(0, |all, &input| {
                        all << bits | low_bits(self.registers[input][lane], bits)
                    })
                };
                self.set(out, &std::array::from_fn(joined), active);
            }
            Action::AtomicMax { base, offset, input } => {
                for lane in lanes(active) {
                    let address = self.access(Space::Global, (base, offset), lane, 4)?;
                    self.memory.raise_to(address, self.registers[input][lane] as u32)?;
                }
            }
            Action::Shuffle { mode, out, inputs } => {
                let values = self.shuffle(mode, inputs, active)?;
                self.set(out, &values, active);
            }
            Action::Barrier | Action::Branch(_) | Action::BranchIndexed { .. } | Action::Return => {
                unreachable!("`run` handles control flow")
            }
        }
        Ok(())
    }

    fn shuffle(
        &self,
        mode: Shuffle,
        [values, b, c, members]: [Slot; 4],
        active: u32,
    ) -> Result<Lanes> {
        let mut out = [0; LANES];
        for lane in lanes(active) {
            let operand = |slot: Slot| self.registers[slot][lane] as usize;
            let members = operand(members) as u32;
            if members & !active != 0 || members >> lane & 1 == 0 {
                return fault(
                    code::LAUNCH_FAILED,
                    format!("lanes {members:#x} are named, but {active:#x} arrive"),
                );
            }
            let (b, clamp, segment) = (operand(b) & 31, operand(c) & 31, operand(c) >> 8 & 31);
            let last = lane & segment | clamp & !segment;
            let source = match mode {
                Shuffle::Down => lane + b,
                Shuffle::Butterfly => lane ^ b,
                Shuffle::Index => lane & segment | b & !segment,
            };
            let source = if source <= last { source } else { lane };
            if members >> source & 1 == 0 {
                return fault(code::LAUNCH_FAILED, format!("lane {source} is read, but not named"));
            }
            out[lane] = self.registers[values][source];
        }
        Ok(out)
    }
}
