//! The options `rounding`, `seed` and `seed_offset`.

use mxcast::call::Memory;
use mxcast::{Rounding, Seed};
use pyo3::prelude::*;

use crate::arguments::{Arguments, integer};
use crate::call::{Access, Call};
use crate::device::Place;
use crate::error::{Result, refuse};
use crate::helpers::Object;
use crate::shape::product;

/// How to round. The seed and the offset that a GPU reads for itself count as 0 in `rounding`.
pub struct Noise<'call> {
    /// `None` leaves the default.
    pub rounding: Option<Rounding>,
    pub seed: Option<Memory<'call>>,
    pub offset: Option<Memory<'call>>,
}

/// Where a call can take a seed from.
#[derive(Clone, Copy)]
pub enum Seeds<'call, 'py> {
    /// A number, for one value.
    Numbers,
    /// A number, or an array on the host.
    OnHost(&'call Call<'py>),
    /// Numbers, or an array on the call's GPU.
    Anywhere(&'call Call<'py>),
}

/// A seed or an offset: its value, or else 0 and where it is.
type Word<'call> = (u64, Option<Memory<'call>>);

impl<'call, 'py> Seeds<'call, 'py> {
    /// A seed alone asks for stochastic rounding, and that alone draws a seed.
    pub fn take(self, arguments: &Arguments<'py>) -> Result<Noise<'call>> {
        let word = |key| arguments.take(key).map(|given| self.word(&given, key)).transpose();
        let (seed, offset) = (word("seed")?, word("seed_offset")?.unwrap_or_default());
        let stochastic = Rounding::Stochastic(Seed::new(0));
        let choices = [
            ("rne", Rounding::NearestEven),
            ("zero", Rounding::TowardZero),
            ("up", Rounding::Up),
            ("sr", stochastic),
        ];
        let rounding = arguments.choice("rounding", &choices)?.or(seed.map(|_| stochastic));
        if rounding == Some(stochastic) {
            let seed = seed.map_or_else(|| self.draw(arguments), Ok)?;
            let rounding = Some(Rounding::Stochastic(Seed::new(seed.0).skip(offset.0)));
            Ok(Noise { rounding, seed: seed.1, offset: offset.1 })
        } else if seed.is_some() || offset.0 > 0 || offset.1.is_some() {
            refuse!(ValueError, "seed and seed_offset need stochastic rounding, \"sr\"")
        } else {
            Ok(Noise { rounding, seed: None, offset: None })
        }
    }

    fn draw(self, arguments: &Arguments<'py>) -> Result<Word<'call>> {
        let from_system = || {
            Ok((getrandom::u64().map_err(|error| PyErr::from(std::io::Error::from(error)))?, None))
        };
        let (Self::OnHost(call) | Self::Anywhere(call)) = self else { return from_system() };
        // A traced call has drawn it already, where PyTorch could see that.
        let drawn = match arguments.take("_drawn_seed") {
            None if call.place() == Place::Nowhere => return Ok((0, None)),
            None => call.draw_seed(matches!(self, Self::OnHost(_)))?,
            Some(drawn) => drawn,
        };
        let seed = if drawn.is_none() { from_system()? } else { self.word(&drawn, "seed")? };
        if seed.1.is_none() && call.is_capturing()? {
            return refuse!(
                RuntimeError,
                "each replay of this CUDA graph would repeat the seed that mxcast draws: give quantize or \
                 fake_quantize a seed that is an array on the GPU, and change it between replays"
            );
        }
        Ok(seed)
    }

    fn word(self, given: &Object<'py>, key: &'static str) -> Result<Word<'call>> {
        if let Self::OnHost(call) | Self::Anywhere(call) = self
            && call.owns(given)?
            && let dtype @ ("int64" | "uint64") = &*call.dtype_of(given, key)?
        {
            let array = call.import(given, key, dtype, Access::Read)?;
            if product(&array.shape) != 1 {
                return refuse!(
                    ValueError,
                    "{key} must be one number, but its shape is {}",
                    array.shape
                );
            }
            match (call.peek(&array), self) {
                (Some(bytes), _) => return Ok((u64::from_ne_bytes(bytes), None)),
                (_, Self::Anywhere(_)) => return Ok((0, Some(call.read(&array)?))),
                _ if array.place() == Place::Nowhere => return Ok((0, None)),
                _ => {}
            }
        }
        Ok((integer(given, key, 0..=u64::MAX)?, None))
    }
}
