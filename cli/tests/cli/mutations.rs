//! No header, however wrong, makes a command panic.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::support::{Folder, headed};

const NUMBERS: [u64; 12] = [0, 1, 2, 3, 16, 32, 48, 128, 1 << 31, 1 << 40, 1 << 61, u64::MAX];
const TYPES: [(&str, u64); 8] = [
    ("U8", 8),
    ("F4", 4),
    ("F8_E4M3", 8),
    ("F8_E5M2", 8),
    ("F8_E8M0", 8),
    ("F16", 16),
    ("BF16", 16),
    ("F32", 32),
];

fn split(file: &[u8]) -> (BTreeMap<String, Value>, &[u8]) {
    let len = u64::from_le_bytes(file[..8].try_into().unwrap()) as usize;
    (serde_json::from_slice(&file[8..8 + len]).unwrap(), &file[8 + len..])
}

/// Replaces, drops or repeats one number or one list's item, at any depth, within strings of JSON too.
fn mutate(value: &mut Value, rng: &mut SmallRng) {
    match value {
        Value::Object(members) => {
            members.values_mut().choose(rng).into_iter().for_each(|member| mutate(member, rng))
        }
        Value::Array(items) => match rng.random_range(0..items.len() + 2) {
            at if at < items.len() => mutate(&mut items[at], rng),
            at if at == items.len() => drop(items.pop()),
            _ => items.insert(0, json!(NUMBERS.choose(rng))),
        },
        Value::String(text) => match text.parse::<Value>() {
            Ok(mut inner) => {
                mutate(&mut inner, rng);
                *text = inner.to_string();
            }
            Err(_) => *text = TYPES.choose(rng).unwrap().0.to_owned(),
        },
        _ => *value = json!(NUMBERS.choose(rng)),
    }
}

/// Gives every tensor the offsets that its type and shape call for, so that a mutation gets past the
/// first checks. Returns the data's size.
fn repair_offsets(header: &mut BTreeMap<String, Value>) -> Option<usize> {
    let mut end = 0_u64;
    for (_, entry) in header.iter_mut().filter(|(name, _)| *name != "__metadata__") {
        let (_, bits) = TYPES.iter().find(|(name, _)| entry["dtype"] == *name)?;
        let mut axes = entry["shape"].as_array()?.iter();
        let bytes =
            axes.try_fold(*bits, |bits, axis| Some(bits.saturating_mul(axis.as_u64()?)))? / 8;
        entry["data_offsets"] = json!([end, end.checked_add(bytes)?]);
        end += bytes;
    }
    (end < 1 << 20).then_some(end as usize)
}

#[test]
fn a_mutated_header_gives_a_result_or_an_error() {
    let (folder, rng) = (Folder::with_matrix(), &mut SmallRng::seed_from_u64(6));
    let plain = folder.bytes("in");
    let files = [
        &plain,
        crate::foreign::FIXTURE,
        include_bytes!("../fixtures/version-1.safetensors"),
        include_bytes!("../fixtures/version-1-float-scales.safetensors"),
    ];
    let mut statuses = [0; 2];
    for round in 0..400 {
        let (mut header, data) = split(files[round % files.len()]);
        header.retain(|name, _| !name.starts_with("expected"));
        for _ in 0..rng.random_range(1..3) {
            mutate(header.values_mut().choose(rng).unwrap(), rng);
        }
        let len = if rng.random_ratio(3, 4) { repair_offsets(&mut header) } else { None };
        let data: Vec<_> = data.iter().cycle().take(len.unwrap_or(data.len())).copied().collect();
        let mut file = headed(&json!(header).to_string(), &data);
        if rng.random_ratio(1, 8) {
            let at = rng.random_range(0..file.len() - data.len());
            file[at] = rng.random();
        }
        folder.write("bad", file);
        let scheme = ["mxfp6", "nvfp4", "fp8_row", "fp8_128x128"].choose(rng).unwrap();
        let quantize = format!("quantize bad out --force --include * --scheme {scheme}");
        for command in ["inspect bad", "dequantize bad out --force", &quantize, "compare bad out"] {
            let output = folder.command(command).output().unwrap();
            match output.status.code() {
                Some(status @ (0 | 1)) => statuses[status as usize] += 1,
                _ => panic!("{command}\n{}\n{output:?}", json!(header)),
            }
        }
    }
    assert!(statuses.iter().all(|&count| count > 200), "{statuses:?}");
}
