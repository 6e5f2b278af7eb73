//! A quantized matrix's buffers, each in junk.

use mxcast::cuda::{DeviceView, DeviceViewMut, Gpu, Stream};
use mxcast::{Format, Layout, Quantized, Storage};

use super::backend::Offsets;
use super::placed::{Placed, Uploaded};

/// Codes, scales, global scales and groups' ends. Those that the layout lacks are empty.
pub struct Buffers<B>(Layout, [B; 4]);

fn join<B: Storage>(layout: Layout, [codes, scales, globals, ends]: [B; 4]) -> Quantized<B> {
    let globals = layout.scheme().has_global_scale().then_some(globals);
    match (layout.groups(), globals) {
        (Some(_), globals) => Quantized::from_grouped_parts(layout, codes, scales, globals, ends),
        (_, Some(globals)) => Quantized::from_nvfp4_parts(layout, codes, scales, globals),
        _ => Quantized::from_parts(layout, codes, scales),
    }
    .unwrap()
}

fn byte_offsets(layout: Layout, at: Offsets) -> [usize; 4] {
    let scale_bytes = if layout.scheme().scale_format() == Format::F32 { 4 } else { 1 };
    [at.codes, at.scales * scale_bytes, 4 * at.scales, 4 * at.scales]
}

pub fn bytes_of(q: &Quantized) -> [&[u8]; 4] {
    let parts = [Some(q.codes()), Some(q.scales()), q.global_scale_buffer(), q.group_ends_buffer()];
    parts.map(|part| part.map_or(&[][..], |bytes| bytes))
}

impl Buffers<Placed<u8>> {
    pub fn output(layout: Layout, at: Offsets) -> Self {
        let ends = 4 * layout.groups().unwrap_or(0);
        let lens = [layout.code_bytes(), layout.scale_bytes(), layout.global_scale_bytes(), ends];
        Self(
            layout,
            [0, 1, 2, 3].map(|part| Placed::output(byte_offsets(layout, at)[part], lens[part])),
        )
    }

    pub fn input(q: &Quantized, at: Offsets) -> Self {
        let offsets = byte_offsets(q.layout(), at);
        Self(q.layout(), [0, 1, 2, 3].map(|part| Placed::input(offsets[part], bytes_of(q)[part])))
    }

    /// An output that starts with a value's bytes.
    pub fn holding(q: &Quantized, at: Offsets) -> Self {
        let mut out = Self::output(q.layout(), at);
        out.1
            .iter_mut()
            .zip(bytes_of(q))
            .for_each(|(part, bytes)| part.slice().copy_from_slice(bytes));
        out
    }

    pub fn slices(&mut self) -> Quantized<&mut [u8]> {
        join(self.0, self.1.each_mut().map(Placed::slice))
    }

    pub fn upload(&self, gpu: &Gpu, stream: &Stream) -> Buffers<Uploaded<u8>> {
        Buffers(self.0, self.1.each_ref().map(|part| part.upload(gpu, stream)))
    }

    #[track_caller]
    pub fn result(self) -> Quantized {
        join(self.0, self.1.map(Placed::result))
    }
}

impl Buffers<Uploaded<u8>> {
    pub fn views(&self) -> Quantized<DeviceView<'_, u8>> {
        join(self.0, self.1.each_ref().map(Uploaded::view))
    }

    pub fn views_mut(&mut self) -> Quantized<DeviceViewMut<'_, u8>> {
        join(self.0, self.1.each_mut().map(Uploaded::view_mut))
    }

    pub fn download(self, gpu: &Gpu, stream: &Stream) -> Buffers<Placed<u8>> {
        Buffers(self.0, self.1.map(|part| part.download(gpu, stream)))
    }
}
