//! A matrix and all that says how to quantize it, on any back end.

use mxcast::cuda::{DeviceMatrix, Gpu, Stream};
use mxcast::{Layout, Matrix, Orientation, Quantized, Recipe, Result, reference};

use super::backend::{Backend, Offsets, dequantize_everywhere, with_gaps};
use super::buffers::Buffers;
use super::placed::{Placed, Uploaded};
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
    /// On a GPU, what is in device memory: a seed, and more offset.
    pub seed: [Option<u64>; 2],
    /// On a GPU, it starts as far into its allocation as the scales do.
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

    pub fn on_host<R>(&self, call: impl FnOnce(Matrix<'_, T>) -> Result<R>) -> Result<R> {
        let ([rows, cols], at) = (self.shape, self.at);
        let input = with_gaps(&self.values, cols, at);
        let matrix = Matrix::strided(&input.all[at.values..], rows, cols, cols + at.gap)?;
        let matrix = match &self.parts {
            Parts::One => matrix,
            Parts::Stack(count) => matrix.stacked(*count)?,
            Parts::Groups(ends) => matrix.group_ends(ends)?,
        };
        call(self.importance.iter().try_fold(matrix, |matrix, each| matrix.importance(each))?)
    }

    pub fn on_device<R>(
        &self,
        gpu: &Gpu,
        call: impl FnOnce(DeviceMatrix<'_, T>, &Stream) -> Result<R>,
    ) -> Result<R> {
        let (stream, [rows, cols]) = (gpu.stream()?, self.shape);
        let input = with_gaps(&self.values, cols, self.at).upload(gpu, &stream);
        let ends = gpu
            .upload(if let Parts::Groups(ends) = &self.parts { &ends[..] } else { &[] }, &stream)?;
        let [seed, offset] =
            self.seed.map(|word| word.map(|word| gpu.upload(&[word], &stream).unwrap()));
        let values = input.view();
        let matrix = DeviceMatrix::strided(&values, rows, cols, cols + self.at.gap)?;
        let matrix = offset.iter().try_fold(
            seed.iter().try_fold(matrix, DeviceMatrix::seed)?,
            DeviceMatrix::seed_offset,
        )?;
        let matrix = match self.parts {
            Parts::One => matrix,
            Parts::Stack(count) => matrix.stacked(count)?,
            Parts::Groups(_) => matrix.group_ends(&ends),
        };
        let importance = (self.importance.as_ref())
            .map(|each| Placed::input(self.at.scales, each).upload(gpu, &stream));
        let importance = importance.as_ref().map(Uploaded::view);
        call(importance.iter().try_fold(matrix, DeviceMatrix::importance)?, &stream)
    }

    /// Each output.
    pub fn quantize(&self, backend: Backend) -> Result<Vec<Quantized>> {
        let (recipe, layouts) = (&self.recipe, self.layouts()?);
        let mut outs: Vec<_> =
            layouts.into_iter().map(|layout| Buffers::output(layout, self.at)).collect();
        match backend {
            Backend::Reference => {
                let each = |recipe| self.on_host(|matrix| reference::quantize(recipe, matrix));
                return self.recipes().iter().map(each).collect();
            }
            Backend::Cpu(cpu) => self.on_host(|matrix| match &mut outs[..] {
                [first, second] => cpu.quantize_both_into(
                    recipe,
                    matrix,
                    &mut first.slices(),
                    &mut second.slices(),
                ),
                outs => cpu.quantize_into(recipe, matrix, &mut outs[0].slices()),
            })?,
            Backend::Gpu(gpu) => {
                outs = self.on_device(gpu, |matrix, stream| {
                    let mut outs: Vec<_> = outs.iter().map(|out| out.upload(gpu, stream)).collect();
                    match &mut outs[..] {
                        [first, second] => gpu.quantize_both_into(
                            recipe,
                            matrix,
                            &mut first.views_mut(),
                            &mut second.views_mut(),
                            stream,
                        ),
                        outs => gpu.quantize_into(recipe, matrix, &mut outs[0].views_mut(), stream),
                    }?;
                    Ok(outs.into_iter().map(|out| out.download(gpu, stream)).collect())
                })?;
            }
        }
        Ok(outs.into_iter().map(Buffers::result).collect())
    }

    /// In place, it must be one matrix with no gaps.
    pub fn fake_quantize(&self, backend: Backend, is_in_place: bool) -> Result<Vec<T>> {
        let (recipe, layout, [rows, cols]) = (&self.recipe, self.layouts()?[0], self.shape);
        let mut out = Placed::output(
            if is_in_place { self.at.values } else { self.at.codes },
            self.values.len(),
        );
        if is_in_place {
            out.slice().copy_from_slice(&self.values);
        }
        match backend {
            Backend::Reference => {
                return self.on_host(|matrix| reference::fake_quantize(recipe, matrix));
            }
            Backend::Cpu(cpu) if is_in_place => {
                cpu.fake_quantize_in_place(recipe, out.slice(), rows, cols)?
            }
            Backend::Cpu(cpu) => {
                self.on_host(|matrix| cpu.fake_quantize_into(recipe, matrix, out.slice()))?
            }
            Backend::Gpu(gpu) => {
                out = self.on_device(gpu, |matrix, stream| {
                    let scratch = Placed::output(
                        self.at.scales,
                        Gpu::fake_quantize_scratch_len(recipe, layout),
                    );
                    let (mut out, mut scratch) =
                        (out.upload(gpu, stream), scratch.upload(gpu, stream));
                    let (values, bytes) = (&mut out.view_mut(), &mut scratch.view_mut());
                    match is_in_place {
                        true => {
                            gpu.fake_quantize_in_place(recipe, values, self.shape, bytes, stream)
                        }
                        false => gpu.fake_quantize_into(recipe, matrix, values, bytes, stream),
                    }?;
                    scratch.download(gpu, stream).result();
                    Ok(out.download(gpu, stream))
                })?;
            }
        }
        Ok(out.result())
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
                if !is_in_place
                    || self.at.gap == 0
                        && matches!(self.parts, Parts::One)
                        && self.seed == [None; 2]
                        && self.importance.is_none()
                {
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
