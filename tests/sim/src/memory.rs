//! Device memory that knows which bytes have been written.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::{Result, code, fault};

const PAGE: usize = 1 << 16;

enum Page {
    /// `None` if nothing has written it.
    Uniform(Option<u8>),
    Mixed {
        bytes: Box<[u8]>,
        is_written: Box<[bool]>,
    },
}

/// The pages that some bytes lie in: each one's number, and the bytes' range in it and among themselves.
fn pieces(start: usize, len: usize) -> impl Iterator<Item = (usize, Range<usize>, Range<usize>)> {
    (start / PAGE..(start + len).div_ceil(PAGE)).map(move |page| {
        let (from, to) = (start.max(page * PAGE), (start + len).min((page + 1) * PAGE));
        (page, from - page * PAGE..to - page * PAGE, from - start..to - start)
    })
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

    /// A range of a page, which counts as written from now on.
    fn to_write<'a>(&self, page: &'a mut Page, range: Range<usize>) -> &'a mut [u8] {
        if let Page::Uniform(cell) = *page {
            let len = PAGE.min(self.len);
            let (bytes, is_written) = (vec![cell.unwrap_or(0); len], vec![cell.is_some(); len]);
            *page = Page::Mixed { bytes: bytes.into(), is_written: is_written.into() };
        }
        let Page::Mixed { bytes, is_written } = page else { unreachable!("it was just made so") };
        is_written[range.clone()].fill(true);
        &mut bytes[range]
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
        for (page, range, own) in pieces(start, bytes.len()).filter(|(.., own)| !own.is_empty()) {
            let unwritten = match &pages[page] {
                Page::Uniform(None) => Some(0),
                Page::Uniform(Some(byte)) => {
                    bytes[own.clone()].fill(*byte);
                    None
                }
                Page::Mixed { bytes: held, is_written } => {
                    bytes[own.clone()].copy_from_slice(&held[range.clone()]);
                    is_written[range].iter().position(|is_written| !is_written)
                }
            };
            if let Some(offset) = unwritten.map(|index| start + own.start + index) {
                let message = format!("byte {offset} of its allocation is unwritten");
                return fault(code::ILLEGAL_ADDRESS, message);
            }
        }
        Ok(())
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let (allocation, start) = self.find(address, bytes.len())?;
        let mut pages = allocation.pages.lock().unwrap();
        for (page, range, own) in pieces(start, bytes.len()) {
            allocation.to_write(&mut pages[page], range).copy_from_slice(&bytes[own]);
        }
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
        let (allocation, start) = self.find(address, len)?;
        let mut pages = allocation.pages.lock().unwrap();
        for (page, range, _) in pieces(start, len) {
            match range.len() {
                PAGE => pages[page] = Page::Uniform(Some(byte)),
                _ => allocation.to_write(&mut pages[page], range).fill(byte),
            }
        }
        Ok(())
    }
}
