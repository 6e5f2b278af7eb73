//! Measuring how far two checkpoints are apart.

use super::draft::chunks;
use super::noise::{Noise, overflow_as};
use super::pieces::pieces;
use super::workers::{Workers, batches};
use crate::FloatType;
use crate::error::{Result, ensure};
use crate::form::{Form, rows_and_cols};
use crate::observer::Observer;
use crate::read::Checkpoint;
use crate::read::convention::Located;
use crate::rect::Rect;

/// How a tensor of one checkpoint differs from its namesake in another.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Difference {
    /// The two tensors are stored alike, byte for byte.
    Identical,
    /// The tensors are stored differently, and this is the difference between their values.
    Measured(Noise),
    /// The tensors are stored differently, and one is of a type that is not measured, such as an integer.
    Unmeasured,
    /// The second checkpoint has no such tensor.
    OnlyInSignal,
    /// The first checkpoint has no such tensor.
    OnlyInNoisy,
}

/// Compares the tensors whose names `is_wanted` takes. Those of `signal` come first, and each
/// checkpoint's are in the order of their names.
///
/// # Errors
/// If they have none of those in common, or one with two shapes, or either cannot be read or decoded.
pub fn compare<'a>(
    signal: &'a Checkpoint,
    noisy: &'a Checkpoint,
    is_wanted: impl Fn(&str) -> bool,
    workers: &Workers,
    observer: &dyn Observer,
) -> Result<Vec<(&'a str, Difference)>> {
    let sides = [signal, noisy];
    sides.into_iter().try_for_each(Checkpoint::check_decodable)?;
    let wanted =
        |side: &'a Checkpoint| side.tensors.iter().filter(|tensor| is_wanted(&tensor.name));
    let (mut differences, mut pairs) = (Vec::new(), Vec::new());
    for a in wanted(signal) {
        if let Some(b) = noisy.find(&a.name) {
            let (name, of_a, of_b) = (&a.name, &a.shape, &b.shape);
            ensure!(
                of_a == of_b,
                InvalidRequest,
                "tensor {name} has the shape {of_a:?} in A, but {of_b:?} in B"
            );
            pairs.push((differences.len(), [a, b]));
        }
        differences.push((&*a.name, Difference::OnlyInSignal));
    }
    ensure!(
        !pairs.is_empty(),
        NothingToConvert,
        "nothing to compare: the files have no selected tensor in common"
    );

    for side in sides {
        side.store.expect_contents(&side.shard_paths().collect::<Vec<_>>())?;
    }
    let bytes = |(_, [a, _]): &(usize, [&Located; 2])| a.bytes();
    observer.start(pairs.iter().map(bytes).sum());
    for batch in batches(&pairs, bytes) {
        let alike =
            workers.map(batch.iter(), |&(_, pair)| are_stored_alike(sides, pair, workers))?;
        let mut differing = Vec::new();
        for (&(index, pair), is_alike) in batch.iter().zip(alike) {
            differences[index].1 = if !is_alike
                && pair.iter().all(|side| side.form.float().is_some() || side.form.is_q8())
            {
                differing.push((index, pair));
                Difference::Measured(Noise::default())
            } else {
                observer.advance(pair[0].bytes());
                if is_alike { Difference::Identical } else { Difference::Unmeasured }
            };
        }
        let tasks = differing
            .iter()
            .flat_map(|&(index, pair)| pieces_of_both(pair).map(move |piece| (index, pair, piece)));
        let noises = workers.map(tasks, |(index, pair, piece)| {
            let [a, b] = [0, 1].map(|side| values(sides[side], pair[side], piece, workers));
            observer.advance(pair[0].bytes_of_elements(piece.elements()));
            Ok((index, Noise::between(a?[..].into(), &b?)))
        })?;
        for (index, noise) in noises {
            if let Difference::Measured(sum) = &mut differences[index].1 {
                *sum += noise;
            }
        }
    }
    sides.into_iter().try_for_each(Checkpoint::check_unchanged)?;
    let extra = wanted(noisy).filter(|tensor| signal.find(&tensor.name).is_none());
    differences.extend(extra.map(|tensor| (&*tensor.name, Difference::OnlyInNoisy)));
    Ok(differences)
}

fn pieces_of_both(pair: [&Located; 2]) -> impl Iterator<Item = Rect> + Send + use<> {
    let encodings = pair.iter().filter_map(|side| side.form.encoding());
    let tallest =
        encodings.clone().map(|side| side.scheme).max_by_key(|scheme| scheme.block_shape().0);
    let is_transposed = encodings.clone().any(|side| side.is_transposed());
    pieces(rows_and_cols(&pair[0].shape), tallest, is_transposed)
}

fn values(side: &Checkpoint, tensor: &Located, piece: Rect, workers: &Workers) -> Result<Vec<f32>> {
    let Form::Quantized(encoding) = &tensor.form else { return side.read_f32(tensor, piece) };
    let mut values = side.read_values(tensor, piece, FloatType::F32, &*workers.device)?.into_f32();
    overflow_as(encoding.original, &mut values);
    Ok(values)
}

fn are_stored_alike(
    sides: [&Checkpoint; 2],
    pair: [&Located; 2],
    workers: &Workers,
) -> Result<bool> {
    let meaning = |tensor: &Located| {
        let parts: Vec<_> = tensor.parts.iter().map(|part| (part.dtype, part.bytes)).collect();
        let encoding = tensor.form.encoding().map(|how| {
            (
                how.scheme,
                how.original,
                how.stacking.clone(),
                how.scale_order,
                how.has_swapped_nibbles(),
            )
        });
        (parts, encoding)
    };
    if meaning(pair[0]) != meaning(pair[1]) {
        return Ok(false);
    }
    for (part, at) in pair[0].parts.iter().enumerate() {
        for runs in chunks(at.bytes) {
            workers.canceller.check()?;
            let [a, b] = [0, 1].map(|side| sides[side].read_runs(pair[side], part, runs));
            if a? != b? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
