//! The cases of a check, made on demand from their indices.

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::{Input, Scalar};
use crate::{Error, Result};

/// A numbered sequence of inputs. It makes them when they are needed, so its length costs no memory.
///
/// ```
/// use mxcast::{f16, verify::Inputs};
///
/// let smallest = f32::from_bits(1);
/// assert_eq!(Inputs::range(-smallest..=smallest).to_vec()?, [-smallest, -0.0, 0.0, smallest]);
///
/// let pairs = Inputs::<f16>::all().product(Inputs::<f16>::all())?;
/// assert_eq!(pairs.len(), 1 << 32);
/// assert_eq!(pairs.sample(1000, 7).len(), 1000);
/// # Ok::<(), mxcast::Error>(())
/// ```
#[derive(Clone)]
pub struct Inputs<T> {
    len: u64,
    fill: Arc<Fill<T>>,
}

type Fill<T> = dyn Fn(u64, &mut [T]) + Send + Sync;

impl<T: Scalar> Inputs<T> {
    /// Every bit pattern, NaNs too; an input's index is its bits. For a type of over 32 bits, this
    /// does not compile.
    pub fn all() -> Self {
        const { assert!(size_of::<T>() <= 4, "a 64-bit type has too many values to number") };
        Self::indexed(1 << (8 * size_of::<T>()), T::with_bits)
    }

    /// Every value of a range, ascending in the order of [`f32::total_cmp`], where -0 comes before +0.
    /// It is empty if the start comes after the end. For a type of over 32 bits, this does not compile.
    pub fn range(range: RangeInclusive<T>) -> Self {
        const { assert!(size_of::<T>() <= 4, "a 64-bit type has too many values to number") };
        let (first, last) = (range.start().rank(), range.end().rank());
        Self::indexed((last + 1).saturating_sub(first), move |index| T::with_rank(first + index))
    }
}

impl<T: Input> Inputs<T> {
    /// A list of inputs, in the order given.
    pub fn list(values: impl IntoIterator<Item = T>) -> Self {
        let values: Vec<T> = values.into_iter().collect();
        Self::generate(values.len() as u64, move |start, out| {
            out.copy_from_slice(&values[start as usize..][..out.len()]);
        })
    }

    /// `len` inputs of your own. `fill` takes an index, and writes the inputs from there on to a slice
    /// that ends within `len`.
    ///
    /// ```
    /// let squares = mxcast::verify::Inputs::generate(4, |start, out: &mut [u64]| {
    ///     out.iter_mut().zip(start..).for_each(|(input, index)| *input = index * index);
    /// });
    /// assert_eq!(squares.slice(2..4)?.to_vec()?, [4, 9]);
    /// # Ok::<(), mxcast::Error>(())
    /// ```
    pub fn generate(len: u64, fill: impl Fn(u64, &mut [T]) + Send + Sync + 'static) -> Self {
        Self { len, fill: Arc::new(fill) }
    }

    fn indexed(len: u64, input: impl Fn(u64) -> T + Send + Sync + 'static) -> Self {
        Self::generate(len, move |start, out| {
            for (offset, slot) in out.iter_mut().enumerate() {
                *slot = input(start + offset as u64);
            }
        })
    }

    /// Each of these paired with each of `second`, which changes faster. Fails at 2^64 pairs or more.
    pub fn product<U: Input>(self, second: Inputs<U>) -> Result<Inputs<(T, U)>> {
        let overflow = Error::ShapeOverflow { rows: clamp(self.len), cols: clamp(second.len) };
        let len = self.len.checked_mul(second.len).ok_or(overflow)?;
        Ok(Inputs::indexed(len, move |index| {
            (self.get(index / second.len), second.get(index % second.len))
        }))
    }

    /// `count` draws from these inputs, each as likely as any other, with replacement. A seed always
    /// gives the same draws. A sample of nothing is empty.
    #[must_use]
    pub fn sample(self, count: u64, seed: u64) -> Self {
        Self::indexed(if self.is_empty() { 0 } else { count }, move |index| {
            self.get(((u128::from(split_mix(seed, index)) * u128::from(self.len)) >> 64) as u64)
        })
    }

    /// The inputs with these indices, numbered from zero: one part of a long run. Fails unless the
    /// range is within the length.
    pub fn slice(&self, Range { start, end }: Range<u64>) -> Result<Self> {
        if start > end || end > self.len {
            return Err(Error::Range {
                start: clamp(start),
                end: clamp(end),
                len: clamp(self.len),
            });
        }
        let whole = self.clone();
        Ok(Self::generate(end - start, move |first, out| whole.fill(start + first, out)))
    }

    /// The number of inputs.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether there are no inputs.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// All of the inputs at once. Fails if they do not fit in memory.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = buffer(self.len)?;
        self.fill(0, &mut values);
        Ok(values)
    }

    pub(super) fn fill(&self, start: u64, out: &mut [T]) {
        (self.fill)(start, out);
    }

    fn get(&self, index: u64) -> T {
        let mut one = [T::default()];
        self.fill(index, &mut one);
        one[0]
    }
}

impl<T> fmt::Debug for Inputs<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inputs").field("len", &self.len).finish_non_exhaustive()
    }
}

/// `vec![T::default(); len]`, with an error where that would abort.
pub(super) fn buffer<T: Input>(len: u64) -> Result<Vec<T>> {
    let (mut values, bytes) = (Vec::new(), u128::from(len) * size_of::<T>() as u128);
    values.try_reserve_exact(clamp(len)).map_err(|_| Error::OutOfHostMemory { bytes })?;
    values.resize(clamp(len), T::default());
    Ok(values)
}

fn clamp(count: u64) -> usize {
    count.try_into().unwrap_or(usize::MAX)
}

/// Output `index` of SplitMix64, which unlike `rand`'s generators needs none of those before it.
fn split_mix(seed: u64, index: u64) -> u64 {
    let state = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mixed = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ mixed >> 31
}
