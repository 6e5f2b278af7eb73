//! Runs a launch: one thread block at a time, and each of its warps from barrier to barrier.

use std::cell::RefCell;

use crate::alu::LANES;
use crate::memory::{Allocation, Memory};
use crate::parse::{BLOCK_ID, BLOCK_THREADS, GRID_BLOCKS, Kernel, THREAD_ID};
use crate::races::Actor;
use crate::registers::Registers;
use crate::warp::{Warp, Watched};
use crate::{CONTROLS, Fault, Launch, Result, code, fault, note};

#[derive(Clone, Copy)]
pub struct Shape {
    /// The thread blocks along x and y.
    pub blocks: [u32; 2],
    pub threads: u32,
    pub shared_bytes: u32,
}

pub fn unwritten(bytes: usize) -> Memory {
    Memory(vec![Allocation::new(0, 0, bytes).into()])
}

pub fn launch(kernel: &Kernel, shape: Shape, arguments: &[Vec<u8>], memory: &Memory) -> Result<()> {
    let mut fresh = Registers::new(&kernel.slots);
    let [across, down] = shape.blocks.map(u64::from);
    fresh[BLOCK_THREADS] = [shape.threads.into(); LANES];
    (fresh[GRID_BLOCKS[0]], fresh[GRID_BLOCKS[1]]) = ([across; LANES], [down; LANES]);
    let watched = |memory| Watched { memory, history: RefCell::default() };
    let global = watched(Memory([&memory.0[..], &kernel.tables.0].concat()));
    let mut is_recorded = false;
    note(|record| {
        let (kernel, module) = (kernel.name.clone(), kernel.module.clone());
        record.launches.push(Launch { kernel, module, ..Launch::default() });
        is_recorded = true;
    });
    let last = CONTROLS.with_borrow(|controls| controls.last_blocks).map_or(u64::MAX, u64::from);
    for block in (across * down).saturating_sub(last)..across * down {
        let shared = watched(unwritten(shape.shared_bytes as usize));
        let start = |thread: u32| {
            let mut registers = fresh.copy();
            registers[THREAD_ID] = std::array::from_fn(|lane| u64::from(thread) + lane as u64);
            (registers[BLOCK_ID[0]], registers[BLOCK_ID[1]]) =
                ([block % across; LANES], [block / across; LANES]);
            let mask = u32::MAX >> (LANES as u32).saturating_sub(shape.threads - thread);
            let first = Actor { block: block as u32, phase: 0, thread };
            Warp::new(kernel, first, mask, registers, arguments, [&global, &shared], is_recorded)
        };
        let starts = (0..shape.threads).step_by(LANES);
        let mut waiting = run_to_barrier(kernel, starts.clone().map(start))?;
        while !waiting.is_empty() {
            if waiting.len() < starts.len() {
                return fault(
                    code::LAUNCH_FAILED,
                    format!("{}: some warps never reach a barrier", kernel.name),
                );
            }
            waiting = run_to_barrier(kernel, waiting.into_iter())?;
        }
    }
    Ok(())
}

/// Runs each warp as far as it can go, and returns those that stopped at a barrier.
fn run_to_barrier<'a>(
    kernel: &Kernel,
    warps: impl Iterator<Item = Warp<'a>>,
) -> Result<Vec<Warp<'a>>> {
    let mut waiting = Vec::new();
    for mut warp in warps {
        let Actor { block, thread, .. } = warp.first;
        warp.run(kernel).map_err(|fault| Fault {
            message: format!(
                "{}, block {block}, warp {}: {}",
                kernel.name,
                thread / 32,
                fault.message
            ),
            ..fault
        })?;
        if !warp.has_ended() {
            waiting.push(warp);
        } else if let Some(sectors) = warp.sectors {
            let used =
                sectors.iter().map(|(&address, bytes)| (address, bytes.count_ones())).collect();
            note(|record| {
                if let Some(launch) = record.launches.last_mut() {
                    launch.sectors.push(used);
                    launch.loaded_again.extend(warp.touched_again);
                    launch.leads.extend(warp.leads);
                    launch.bank_conflicts += warp.bank_conflicts;
                }
            });
        }
    }
    Ok(waiting)
}
