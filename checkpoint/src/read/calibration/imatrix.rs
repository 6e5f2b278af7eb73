//! llama.cpp's importance matrix. It has each input's sum of squares, and nothing else of use here.

use std::collections::{BTreeMap, HashMap};

use super::{File, Floats, Record};
use crate::error::{bail, ensure};
use crate::read::container::{Cursor, gguf};
use crate::{Dtype, Result};

/// ggml keeps no longer name.
const LONGEST_NAME: u32 = 127;

fn record(importance: Floats, counts: Vec<f64>) -> Record {
    let (sensitivity, input_noise, factors, input_amax, fingerprint) = Default::default();
    Record { importance, sensitivity, input_noise, factors, counts, input_amax, fingerprint }
}

/// A weight `W` has the tensors `W.in_sum2` and `W.counts`, with a row for each expert. One that
/// was made from the older form has a single row, and a single count.
pub(super) fn read_gguf(file: &File) -> Result<BTreeMap<String, Record>> {
    let header = gguf::Header::read(&file.store, &file.path)?;
    ensure!(
        header.metadata.string("general.type") == Some("imatrix"),
        OtherFormat,
        "it is a GGUF file, but no imatrix"
    );
    let entries: HashMap<_, _> = header.entries.iter().map(|entry| (&*entry.name, entry)).collect();
    let mut records = BTreeMap::new();
    for sums in &header.entries {
        let Some(weight) = sums.name.strip_suffix(".in_sum2") else { continue };
        let Some(&counts) = entries.get(&*format!("{weight}.counts")) else {
            bail!(Malformed, "{weight}.counts is missing");
        };
        let (matrices, _) = crate::form::rows_and_cols(&sums.shape);
        ensure!(
            [sums.dtype, counts.dtype] == [Dtype::F32; 2]
                && sums.bytes > 0
                && [1, matrices as u64].contains(&(counts.bytes / 4)),
            Malformed,
            "the sums of {weight} are {} {:?}, which its counts, {} {:?}, do not fit",
            sums.dtype,
            sums.shape,
            counts.dtype,
            counts.shape
        );
        let counts = file.read_checked(counts.into(), "count", weight)?;
        let counts = counts.into_iter().map(f64::from).collect();
        records.insert(weight.to_owned(), record(sums.into(), counts));
    }
    Ok(records)
}

/// The older form has no signature. But its second word is the length of a name, where a safetensors
/// file has the upper half of its header's length, which is zero.
pub(super) fn is_older(file: &File) -> Result<bool> {
    let mut cursor = Cursor::new(&file.store, &file.path)?;
    Ok(cursor.skip(4).is_ok() && cursor.u32().is_ok_and(|len| (1..=LONGEST_NAME).contains(&len)))
}

/// A count of weights; for each, its name, a count of calls, and a count of values and those; and then
/// words about the text. Counts and lengths have 32 bits. A value is a mean times the calls.
pub(super) fn read_older(file: &File) -> Result<BTreeMap<String, Record>> {
    let (mut cursor, mut records) = (Cursor::new(&file.store, &file.path)?, BTreeMap::new());
    for _ in 0..cursor.u32()? {
        let len = cursor.u32()?;
        let name = cursor.name("the name of a weight", len.into())?;
        let (calls, len) = (cursor.u32()?, cursor.u32()?);
        ensure!(len > 0, Malformed, "it has no values for {name}");
        ensure!(!records.contains_key(&name), Malformed, "it has {name} twice");
        // llama.cpp reads a count of no calls as one.
        let sums = Floats { start: cursor.position, len: len as usize };
        records.insert(name, record(sums, vec![calls.max(1).into()]));
        cursor.skip(4 * u64::from(len))?;
    }
    Ok(records)
}
