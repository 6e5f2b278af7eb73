//! A matrix and all that says how to quantize it, on any back end.

use mxcast::call::{Memory, Op, Output, Tensor};
use mxcast::{Layout, Orientation, Quantized, Recipe, Result, reference};

use super::backend::{Backend, Offsets, dequantize_everywhere, items, with_gaps};
use super::placed::Start;
use super::{Sample, assert_same, assert_same_quantized};

#[derive(Clone, Debug, Default)]
pub enum Parts {
    #[default]
    One,
    Stack(usize),
    Groups(Vec<i32>),
}

#[derive(Clone)]
pub struct Job<T> {
    pub recipe: Recipe,
    pub values: Vec<T>,
    pub shape: [usize; 2],
    pub at: Offsets,
    pub parts: Parts,
    /// Whether it is by rows and by columns at once.
    pub has_both: bool,
    /// What is in memory, and not in the recipe: a seed, and more offset.
    pub seed: [Option<u64>; 2],
    /// It starts as far into its allocation as the scales do.
    pub importance: Option<Vec<f32>>,
}

impl<T: Sample> Job<T> {
    pub fn new(recipe: Recipe, values: Vec<T>, shape: [usize; 2]) -> Self {
        Self {
            recipe,
            values,
            shape,
            at: Offsets::NONE,
            parts: Parts::One,
            has_both: false,
            seed: [None; 2],
            importance: None,
        }
    }

    fn recipes(&self) -> Vec<Recipe> {
        match self.has_both {
            true => [Orientation::Rows, Orientation::Columns]
                .map(|way| self.recipe.orientation(way))
                .into(),
            false => vec![self.recipe],
        }
    }

    pub fn layouts(&self) -> Result<Vec<Layout>> {
        let [rows, cols] = self.shape;
        let layout = |recipe: &Recipe| match &self.parts {
            Parts::One => recipe.layout(rows, cols),
            Parts::Stack(count) => recipe.layout(rows / count, cols)?.stacked(*count),
            Parts::Groups(ends) => recipe.layout(rows, cols)?.grouped(ends.len()),
        };
        self.recipes().iter().map(layout).collect()
    }

    /// Calls `work` with its matrix, whose values are in the output if that is in place.
    pub fn with_tensor<R>(
        &self,
        is_in_place: bool,
        work: impl FnOnce(Tensor<Memory<'_>>) -> Result<R>,
    ) -> Result<R> {
        let ([rows, cols], values) = (self.shape, with_gaps(&self.values, self.shape[1], self.at));
        let input = match is_in_place {
            true => Tensor::in_output(T::TYPE, rows, cols),
            false => Tensor::strided(&values[..], T::TYPE, rows, cols, cols + self.at.gap),
        }?;
        let input = match &self.parts {
            Parts::One => input,
            Parts::Stack(count) => input.stacked(*count)?,
            Parts::Groups(ends) => input.group_ends(&ends[..])?,
        };
        let [seed, offset] = self.seed.each_ref().map(Option::as_slice);
        let input = if seed.is_empty() { input } else { input.seed(seed)? };
        let input = if offset.is_empty() { input } else { input.seed_offset(offset)? };
        work(self.importance.iter().try_fold(input, |input, each| input.importance(&each[..]))?)
    }

    /// Each output.
    pub fn quantize(&self, backend: Backend) -> Result<Vec<Quantized>> {
        let recipe = self.recipe;
        let out = self.with_tensor(false, |input| {
            let op = if self.has_both {
                Op::QuantizeBoth { recipe, input }
            } else {
                Op::Quantize { recipe, input }
            };
            backend.run(&op, self.at, Start::default())
        });
        Ok(match out? {
            Output::Quantized(one) => vec![one],
            Output::Both(both) => both.into(),
            _ => unreachable!(),
        })
    }

    /// In place, it must have no gaps.
    pub fn fake_quantize(&self, backend: Backend, is_in_place: bool) -> Result<Vec<T>> {
        let holding =
            is_in_place.then(|| Output::Plain(bytemuck::cast_slice(&self.values).to_vec()));
        let start =
            Start { offset: if is_in_place { self.at.values } else { self.at.codes }, holding };
        self.with_tensor(is_in_place, |input| {
            backend.run(&Op::Fake { recipe: self.recipe, input }, self.at, start).map(items)
        })
    }

    pub fn context(&self) -> impl std::fmt::Debug {
        (self.recipe, T::NAME, self.shape, self.at, self.parts.clone(), self.has_both)
    }

    /// Checks that these back ends quantize as the reference does, and returns that.
    #[track_caller]
    pub fn quantize_on(&self, backends: impl IntoIterator<Item = Backend>) -> Vec<Quantized> {
        let expected = self.quantize(Backend::Reference).unwrap();
        for backend in backends {
            let all = self
                .quantize(backend)
                .unwrap_or_else(|error| panic!("{:?}: {error}", (backend, self.context())));
            for (got, expected) in all.iter().zip(&expected) {
                assert_same_quantized(got, expected, &(backend, expected.layout(), self.context()));
            }
        }
        expected
    }

    /// The same on every back end, which must also decode it alike.
    #[track_caller]
    pub fn everywhere(&self) -> Vec<Quantized> {
        let all = self.quantize_on(Backend::fast());
        all.iter().for_each(|q| _ = dequantize_everywhere::<T>(q, self.at));
        all
    }

    /// Checks that these back ends' round trips are the reference's two calls, in place too if that is possible.
    #[track_caller]
    pub fn fake_quantize_on(&self, backends: impl IntoIterator<Item = Backend>) {
        let expected: Vec<T> =
            reference::dequantize(&self.quantize(Backend::Reference).unwrap()[0]).unwrap();
        for backend in backends {
            for is_in_place in [false, true] {
                if !is_in_place || self.at.gap == 0 {
                    let context = (backend, is_in_place, self.context());
                    let got = self
                        .fake_quantize(backend, is_in_place)
                        .unwrap_or_else(|error| panic!("{context:?}: {error}"));
                    assert_same(&got, &expected, &context);
                }
            }
        }
    }
}
