//! Device memory that knows which bytes have been written.

use std::sync::{Arc, Mutex};

use crate::{Result, code, fault};

const PAGE: usize = 1 << 16;

/// `None` is a byte that nothing has written.
enum Page {
    Uniform(Option<u8>),
    Mixed(Box<[Option<u8>]>),
}

pub struct Allocation {
    pub device: usize,
    pub start: u64,
    pub len: usize,
    pages: Mutex<Vec<Page>>,
}

impl Allocation {
    pub fn new(device: usize, start: u64, len: usize) -> Self {
        let pages = (0..len.div_ceil(PAGE)).map(|_| Page::Uniform(None)).collect();
        Self { device, start, len, pages: Mutex::new(pages) }
    }

    pub fn contains(&self, address: u64, len: usize) -> bool {
        address >= self.start
            && (address - self.start).saturating_add(len as u64) <= self.len as u64
    }

    fn set(&self, pages: &mut [Page], offset: usize, byte: u8) {
        let page = &mut pages[offset / PAGE];
        if let Page::Uniform(cell) = *page {
            *page = Page::Mixed(vec![cell; PAGE.min(self.len)].into());
        }
        if let Page::Mixed(cells) = page {
            cells[offset % PAGE] = Some(byte);
        }
    }
}

/// The allocations that one call or launch may touch.
pub struct Memory(pub Vec<Arc<Allocation>>);

impl Memory {
    fn find(&self, address: u64, len: usize) -> Result<(&Allocation, usize)> {
        match self.0.iter().find(|allocation| allocation.contains(address, len)) {
            Some(allocation) => Ok((allocation, (address - allocation.start) as usize)),
            None => fault(
                code::ILLEGAL_ADDRESS,
                format!("{len} bytes at {address:#x} are out of bounds"),
            ),
        }
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let (allocation, start) = self.find(address, bytes.len())?;
        let pages = allocation.pages.lock().unwrap();
        for (offset, byte) in (start..).zip(bytes) {
            let cell = match &pages[offset / PAGE] {
                Page::Uniform(cell) => *cell,
                Page::Mixed(cells) => cells[offset % PAGE],
            };
            let Some(value) = cell else {
                return fault(
                    code::ILLEGAL_ADDRESS,
                    format!("byte {offset} of its allocation is unwritten"),
                );
            };
            *byte = value;
        }
        Ok(())
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let (allocation, start) = self.find(address, bytes.len())?;
        let mut pages = allocation.pages.lock().unwrap();
        (start..).zip(bytes).for_each(|(offset, &byte)| allocation.set(&mut pages, offset, byte));
        Ok(())
    }

    /// Changes a word, and returns what it was. Only one thread ever runs a kernel, so this is atomic.
    pub fn update(&self, address: u64, change: impl FnOnce(u32) -> u32) -> Result<u32> {
        let mut bytes = [0; 4];
        self.read(address, &mut bytes)?;
        let old = u32::from_le_bytes(bytes);
        self.write(address, &change(old).to_le_bytes()).map(|()| old)
    }

    pub fn fill(&self, address: u64, len: usize, byte: u8) -> Result<()> {
        let (allocation, mut offset) = self.find(address, len)?;
        let (mut pages, end) = (allocation.pages.lock().unwrap(), offset + len);
        while offset < end {
            if offset.is_multiple_of(PAGE) && offset + PAGE <= end {
                pages[offset / PAGE] = Page::Uniform(Some(byte));
                offset += PAGE;
            } else {
                allocation.set(&mut pages, offset, byte);
                offset += 1;
            }
        }
        Ok(())
    }
}
