//! A GGUF file's keys and values. Each value stays as the bytes that the file has, so that one which
//! mxcast does not change is written back as it was.

use std::collections::HashSet;

use super::check_fits_header;
use crate::Result;
use crate::error::{Context, bail, ensure};
use crate::read::container::Cursor;

// The numbers of the values' types.
const U16: u32 = 2;
const U32: u32 = 4;
const I32: u32 = 5;
const BOOL: u32 = 7;
const STRING: u32 = 8;
const ARRAY: u32 = 9;
/// The size of each type, by its number. A string takes at least its length.
const LEAST_BYTES: [u64; 13] = [1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8];

const ALIGNMENT: &str = "general.alignment";
/// A huge page, which is the most that mapping a file can gain from.
const MAX_ALIGNMENT: u64 = 2 << 20;

#[derive(Clone)]
struct Pair {
    key: String,
    kind: u32,
    value: Vec<u8>,
}

/// In the order of the file.
#[derive(Clone)]
pub struct Metadata(Vec<Pair>);

impl Metadata {
    pub(super) fn read(cursor: &mut Cursor<'_>, count: u64) -> Result<Self> {
        let (mut pairs, mut keys) = (Vec::new(), HashSet::new());
        for _ in 0..count {
            let len = cursor.u64()?;
            let key = cursor.name("a key of its metadata", len)?;
            ensure!(keys.insert(key.clone()), Malformed, "its metadata has the key {key} twice");
            let (kind, mut value) = (cursor.u32()?, Vec::new());
            read_value(cursor, kind, &mut value).context(|| format!("the value of {key}"))?;
            pairs.push(Pair { key, kind, value });
        }
        Ok(Self(pairs))
    }

    pub(super) fn count(&self) -> u64 {
        self.0.len() as u64
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        for Pair { key, kind, value } in &self.0 {
            put_string(key, out);
            out.extend(kind.to_le_bytes());
            out.extend(value);
        }
    }

    /// Each tensor starts at a multiple of this.
    pub fn alignment(&self) -> Result<u64> {
        match self.get(ALIGNMENT).map(|pair| (pair.kind, self.number(ALIGNMENT))) {
            None => Ok(32),
            Some((U32, Some(bytes))) if bytes > MAX_ALIGNMENT => {
                bail!(Malformed, "its {ALIGNMENT} is {bytes}, and the limit is {MAX_ALIGNMENT}")
            }
            Some((U32, Some(bytes))) if bytes.is_power_of_two() => Ok(bytes),
            Some(_) => bail!(Malformed, "its {ALIGNMENT} is not a uint32 and a power of two"),
        }
    }

    fn get(&self, key: &str) -> Option<&Pair> {
        self.0.iter().find(|pair| pair.key == key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|pair| pair.key.as_str())
    }

    pub fn string(&self, key: &str) -> Option<&str> {
        str::from_utf8(&self.get(key).filter(|pair| pair.kind == STRING)?.value[8..]).ok()
    }

    /// The members of an array of strings, or none if there is no such array.
    pub fn strings(&self, key: &str) -> impl Iterator<Item = &str> {
        let array = self.get(key).filter(|pair| pair.kind == ARRAY);
        let members = array.and_then(|pair| pair.value.strip_prefix(&STRING.to_le_bytes()));
        let mut rest = members.map_or(&[][..], |counted| &counted[8..]);
        let next = move || {
            let (len, after) = rest.split_first_chunk()?;
            let string;
            (string, rest) = after.split_at(u64::from_le_bytes(*len) as usize);
            Some(string)
        };
        std::iter::from_fn(next).filter_map(|string| str::from_utf8(string).ok())
    }

    /// A count, in any of the types that llama.cpp gives one.
    pub fn number(&self, key: &str) -> Option<u64> {
        let Pair { kind, value, .. } = self.get(key)?;
        let bytes = [U16, U32, I32].contains(kind).then_some(value)?;
        Some(bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    pub fn remove(&mut self, key: &str) {
        self.0.retain(|pair| pair.key != key);
    }

    pub fn set_u32(&mut self, key: &str, number: u32) {
        self.set(key, U32, number.to_le_bytes().into());
    }

    pub fn set_strings(&mut self, key: &str, strings: &[&str]) {
        let mut value = array_head(STRING, strings.len());
        strings.iter().for_each(|string| put_string(string, &mut value));
        self.set(key, ARRAY, value);
    }

    pub fn set_bools(&mut self, key: &str, bools: &[bool]) {
        let mut value = array_head(BOOL, bools.len());
        value.extend(bools.iter().copied().map(u8::from));
        self.set(key, ARRAY, value);
    }

    fn set(&mut self, key: &str, kind: u32, value: Vec<u8>) {
        let pair = Pair { key: key.to_owned(), kind, value };
        match self.0.iter_mut().find(|old| old.key == key) {
            Some(old) => *old = pair,
            None => self.0.push(pair),
        }
    }
}

/// Appends a value's bytes to `value`.
fn read_value(cursor: &mut Cursor<'_>, mut kind: u32, value: &mut Vec<u8>) -> Result<()> {
    let mut count = 1;
    if kind == ARRAY {
        (kind, count) = (cursor.u32()?, cursor.u64()?);
        ensure!(kind != ARRAY, Malformed, "it is an array of arrays, which llama.cpp refuses too");
        value.extend(array_head(kind, count as usize));
    }
    let Some(least) = LEAST_BYTES.get(kind as usize) else {
        bail!(Malformed, "it has the type {kind}, which GGUF does not define");
    };
    let bytes = count.saturating_mul(*least);
    check_fits_header(cursor, bytes)?;
    if kind != STRING {
        value.extend(cursor.take(bytes)?);
        return Ok(());
    }
    for _ in 0..count {
        let len = cursor.u64()?;
        check_fits_header(cursor, len)?;
        value.extend(len.to_le_bytes());
        value.extend(cursor.take(len)?);
    }
    Ok(())
}

fn array_head(kind: u32, count: usize) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &(count as u64).to_le_bytes()].concat()
}

pub(super) fn put_string(string: &str, out: &mut Vec<u8>) {
    out.extend((string.len() as u64).to_le_bytes());
    out.extend(string.as_bytes());
}
