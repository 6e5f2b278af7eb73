//! Running an operation with each buffer in junk, which it must neither read nor change.

use std::ops::Range;

use bytemuck::Pod;
use mxcast::Result;
use mxcast::call::{Buffer, Device, Memory, MemoryMut, Op, Output, Role};

use super::assert_same;
use super::backend::Offsets;

/// It makes a NaN scale of NVFP4, and a huge value of every wide type but f16, where it is NaN.
const JUNK: u8 = 0x7f;
const GUARD: usize = 160;

pub fn junk<T: Pod>(len: usize) -> Vec<T> {
    let mut buffer = vec![T::zeroed(); len];
    bytemuck::cast_slice_mut(&mut buffer).fill(JUNK);
    buffer
}

/// An allocation, and the part of it that a call is given.
struct Placed {
    all: Buffer,
    part: Range<usize>,
}

impl Placed {
    fn new(device: &dyn Device, offset: usize, data: &[u8], after: usize) -> Result<Self> {
        let all = device.upload(Memory::Host(&[&junk(offset), data, &junk(after)].concat()))?;
        Ok(Self { all, part: offset..offset + data.len() })
    }

    fn memory_mut(&mut self) -> Result<MemoryMut<'_>> {
        self.all.memory_mut().slice(self.part.clone())
    }

    #[track_caller]
    fn result(&self, device: &dyn Device) -> Result<Vec<u8>> {
        let mut all = vec![0; self.all.memory().len()];
        device.copy(self.all.memory(), MemoryMut::Host(&mut all))?;
        let result = all.drain(self.part.clone()).collect();
        assert_same(&all, &junk(all.len()), &"the bytes around an output");
        Ok(result)
    }
}

impl Offsets {
    /// In bytes.
    fn of(self, role: Role) -> usize {
        role.item_bytes
            * match role.name {
                "the values" => self.values,
                "the codes" => self.codes,
                "the scales" | "the global scale" | "the groups' ends" | "the importance" => {
                    self.scales
                }
                _ => 0,
            }
    }
}

/// How a call's outputs start.
#[derive(Default)]
pub struct Start {
    /// The items before an array.
    pub offset: usize,
    /// What they hold, if that is not junk.
    pub holding: Option<Output<Vec<u8>>>,
}

/// Runs an operation whose inputs are on the host. An input ends with its allocation, so that the simulator
/// catches a read past it.
#[track_caller]
pub fn run(
    device: &dyn Device,
    op: &Op<Memory<'_>>,
    at: Offsets,
    start: Start,
) -> Result<Output<Vec<u8>>> {
    let (extents, mut inputs, mut outputs) = (op.outputs()?, Vec::new(), Vec::new());
    op.try_map(|role, &memory| {
        let Memory::Host(bytes) = memory else { panic!("{} is not on the host", role.name) };
        Placed::new(device, at.of(role), bytes, 0)
            .map(|placed| inputs.push(placed))
            .map(|()| memory)
    })?;
    let held = start
        .holding
        .map_or_else(|| extents.try_map(|_, extent| Ok(junk::<u8>(extent.bytes()))), Ok)?;
    let shapes = held.try_map(|role, bytes| {
        let offset = match extents {
            Output::Plain(extent) | Output::Pair([extent, _]) => start.offset * extent.item_bytes(),
            _ => at.of(role),
        };
        outputs.push(Placed::new(device, offset, bytes, GUARD)?);
        Ok(Memory::Absent(bytes.len()))
    })?;
    let mut scratch = Placed::new(device, at.codes, &junk(device.scratch_len(op)?), GUARD)?;

    let (mut each_input, mut each_output) = (inputs.iter(), outputs.iter_mut());
    let op = op.try_map(|_, _| {
        each_input.next().map(|input| input.all.memory().slice(input.part.clone())).unwrap()
    })?;
    let out = shapes.try_map(|_, _| each_output.next().unwrap().memory_mut())?;
    device.run(&op, out, Some(scratch.memory_mut()?))?;
    scratch.result(device)?;
    let mut each_output = outputs.iter();
    shapes.try_map(|_, _| each_output.next().unwrap().result(device))
}
