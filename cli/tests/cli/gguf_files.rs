//! Small GGUF files and importance matrices, laid out as llama.cpp's source lays them out.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// A name, a shape and f32 values.
pub type Named = (String, Vec<usize>, Vec<f32>);

/// Values that are close to normally distributed.
pub fn normal(name: &str, shape: &[usize], deviation: f32) -> Named {
    let rng = &mut SmallRng::seed_from_u64(name.len() as u64);
    let draw = |_| deviation * ((0..12).map(|_| rng.random::<f32>()).sum::<f32>() - 6.0);
    (name.to_owned(), shape.to_vec(), (0..shape.iter().product()).map(draw).collect())
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// A file with one key, whose value is of GGUF's type `kind`.
fn file(key: &str, kind: u32, value: &[u8], tensors: &[Named]) -> Vec<u8> {
    let counts = [tensors.len() as u64, 1].map(u64::to_le_bytes).concat();
    let mut out = [b"GGUF\x03\0\0\0", &*counts, &string(key), &kind.to_le_bytes(), value].concat();
    let mut data = Vec::new();
    for (name, shape, values) in tensors {
        out.extend(string(name).into_iter().chain((shape.len() as u32).to_le_bytes()));
        out.extend(shape.iter().rev().flat_map(|&axis| (axis as u64).to_le_bytes()));
        out.extend([0; 4].into_iter().chain((data.len() as u64).to_le_bytes()));
        data.extend(bytemuck::cast_slice::<_, u8>(values));
        data.resize(data.len().next_multiple_of(32), 0);
    }
    out.resize(out.len().next_multiple_of(32), 0);
    [out, data].concat()
}

pub fn model(tensors: &[Named]) -> Vec<u8> {
    file("general.architecture", 8, &string("qwen2"), tensors)
}

pub fn aligned_to(bytes: u32) -> Vec<u8> {
    file("general.alignment", 4, &bytes.to_le_bytes(), &[])
}

/// Each record is a weight's name, its sums of squares, and a count for each of their rows.
pub fn imatrix(records: &[(&str, Vec<f32>, &[f32])]) -> Vec<u8> {
    let tensors = records.iter().flat_map(|(name, sums, counts)| {
        let rows = counts.len();
        [
            (format!("{name}.in_sum2"), vec![rows, sums.len() / rows], sums.clone()),
            (format!("{name}.counts"), vec![rows, 1], counts.to_vec()),
        ]
    });
    file("general.type", 8, &string("imatrix"), &tensors.collect::<Vec<_>>())
}

/// The older form. Each record is a weight's name, its mean squares, and its number of calls.
pub fn older_imatrix(records: &[(&str, Vec<f32>, u32)]) -> Vec<u8> {
    let mut out = (records.len() as u32).to_le_bytes().to_vec();
    for (name, means, calls) in records {
        out.extend((name.len() as u32).to_le_bytes().iter().chain(name.as_bytes()));
        out.extend([*calls, means.len() as u32].iter().flat_map(|word| word.to_le_bytes()));
        out.extend(means.iter().flat_map(|mean| (mean * *calls as f32).to_le_bytes()));
    }
    out
}
