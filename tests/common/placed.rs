//! Buffers that lie in junk, which a call must neither read nor change.

use std::ops::Range;

use bytemuck::Pod;
use mxcast::cuda::{
    AsDeviceView, AsDeviceViewMut, DeviceVec, DeviceView, DeviceViewMut, Gpu, Stream,
};

use super::assert_same;

/// It makes a NaN scale of NVFP4, and a huge value of every wide type but f16, where it is NaN.
const JUNK: u8 = 0x7f;
const GUARD: usize = 40;

pub fn junk<T: Pod>(len: usize) -> Vec<T> {
    let mut buffer = vec![T::zeroed(); len];
    bytemuck::cast_slice_mut(&mut buffer).fill(JUNK);
    buffer
}

/// An allocation, and the part of it that a call is given.
pub struct Placed<T> {
    pub all: Vec<T>,
    part: Range<usize>,
}

impl<T: Pod> Placed<T> {
    /// An input ends with its allocation, so that the simulator catches a read past it.
    pub fn input(offset: usize, data: &[T]) -> Self {
        Self { all: [&junk(offset), data].concat(), part: offset..offset + data.len() }
    }

    pub fn output(offset: usize, len: usize) -> Self {
        Self { all: junk(offset + len + GUARD), part: offset..offset + len }
    }

    pub fn slice(&mut self) -> &mut [T] {
        &mut self.all[self.part.clone()]
    }

    #[track_caller]
    pub fn result(self) -> Vec<T> {
        let around = [&self.all[..self.part.start], &self.all[self.part.end..]].concat();
        assert_same(&around, &junk(around.len()), &"the bytes around an output");
        self.all[self.part].to_vec()
    }

    pub fn upload(&self, gpu: &Gpu, stream: &Stream) -> Uploaded<T> {
        Uploaded { all: gpu.upload(&self.all, stream).unwrap(), part: self.part.clone() }
    }
}

pub struct Uploaded<T> {
    pub all: DeviceVec<T>,
    part: Range<usize>,
}

impl<T: Pod> Uploaded<T> {
    pub fn view(&self) -> DeviceView<'_, T> {
        self.all.view().slice(self.part.clone()).unwrap()
    }

    pub fn view_mut(&mut self) -> DeviceViewMut<'_, T> {
        self.all.view_mut().slice(self.part.clone()).unwrap()
    }

    pub fn download(self, gpu: &Gpu, stream: &Stream) -> Placed<T> {
        Placed { all: gpu.download(&self.all, stream).unwrap(), part: self.part }
    }
}
