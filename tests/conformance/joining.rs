//! Stacking and joining quantized matrices.

use mxcast::call::{Buffer, Device, MemoryMut};
use mxcast::{Layout, Matrix, Quantized, Recipe, Result, ScaleLayout, Scheme, reference};

use crate::common::backend::Backend;
use crate::common::{finite_sample, message, rng};

const COLS: usize = 48;

fn quantized(recipe: &Recipe, values: &[f32]) -> Quantized {
    reference::quantize(recipe, Matrix::new(values, values.len() / COLS, COLS).unwrap()).unwrap()
}

fn recipes() -> impl Iterator<Item = Recipe> {
    let orders = [ScaleLayout::Linear, ScaleLayout::Swizzled];
    let all = Scheme::ALL
        .iter()
        .flat_map(move |&scheme| orders.map(|order| Recipe::new(scheme).scale_layout(order)));
    all.filter(|recipe| recipe.layout(1, 1).is_ok())
}

fn on(device: &dyn Device, matrices: &[Quantized], layout: Layout) -> Result<Quantized> {
    let upload = |q: &Quantized| q.try_map(|_, bytes| device.upload(bytes[..].into()));
    let matrices = matrices.iter().map(upload).collect::<Result<Vec<_>>>()?;
    let mut out = mxcast::call::Output::Quantized(upload(&Quantized::zeroed(layout)?)?);
    let mxcast::call::Output::Quantized(written) = out.lend_mut() else { unreachable!() };
    device.concatenate(&Vec::from_iter(matrices.iter().map(Quantized::lend)), written)?;
    let mxcast::call::Output::Quantized(out) = out else { unreachable!() };
    out.try_map(|_, buffer: &Buffer| {
        let mut bytes = vec![0; buffer.memory().len()];
        device.copy(buffer.memory(), MemoryMut::Host(&mut bytes)).map(|()| bytes)
    })
}

#[test]
fn a_stack_is_what_quantizing_the_stack_gives() -> Result<()> {
    let values = finite_sample::<f32>(&mut rng(1), 3 * 5 * COLS);
    for recipe in recipes() {
        let matrices = Vec::from_iter(values.chunks(5 * COLS).map(|own| quantized(&recipe, own)));
        let expected = reference::quantize(&recipe, Matrix::new(&values, 15, COLS)?.stacked(3)?)?;
        assert_eq!(Quantized::stack(&matrices)?, expected);
        for backend in Backend::fast() {
            assert_eq!(on(&*backend.device(), &matrices, expected.layout())?, expected);
        }
    }
    Ok(())
}

#[test]
fn a_join_is_what_quantizing_all_the_rows_gives() -> Result<()> {
    let values = finite_sample::<f32>(&mut rng(2), (128 + 7) * COLS);
    for recipe in recipes() {
        let recipe = Some(recipe.global_scale(3.0))
            .filter(|given| given.layout(1, 1).is_ok())
            .unwrap_or(recipe);
        let matrices = Vec::from_iter(values.chunks(128 * COLS).map(|own| quantized(&recipe, own)));
        let expected = quantized(&recipe, &values);
        assert_eq!(Quantized::join(&matrices)?, expected);
        for backend in Backend::fast() {
            assert_eq!(on(&*backend.device(), &matrices, expected.layout())?, expected);
        }
    }
    Ok(())
}

#[test]
fn what_would_decode_wrongly_is_refused() {
    let pair = |recipe: Recipe| [1.0, 2.0].map(|value| quantized(&recipe, &[value; COLS]));
    for (recipe, reason) in [
        (Recipe::new(Scheme::Nvfp4), "their global scales differ"),
        (Recipe::new(Scheme::Fp8Tensor), "their global scales differ"),
        (Recipe::new(Scheme::Fp8Tile128x128), "ends within a tile"),
        (Recipe::new(Scheme::Mxfp4).scale_layout(ScaleLayout::Swizzled), "ends within a tile"),
        (Recipe::new(Scheme::Fp8Tile1x128).scale_layout(ScaleLayout::DeepGemm), "column-major"),
    ] {
        assert!(message(Quantized::join(&pair(recipe))).contains(reason), "{recipe:?}");
    }
    let [fp4, fp8] = [Scheme::Mxfp4, Scheme::Fp8Row].map(|scheme| pair(Recipe::new(scheme)));
    let (unlike, stack) = ([fp4[0].clone(), fp8[0].clone()], Quantized::stack(&fp4).unwrap());
    for call in [Quantized::stack, Quantized::join] {
        assert!(message(call(&unlike)).ends_with("one is 1x48 mxfp4, and another 1x48 fp8_row"));
        assert!(message(call(&[])).ends_with("there are none"));
        assert!(message(call(std::slice::from_ref(&stack))).ends_with("is not one matrix"));
    }
}
