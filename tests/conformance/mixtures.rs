//! Products with a stack of experts.

use mxcast::{Layout, Linear, Matrix, Quantized, Scheme, bf16, f16, reference};
use rand::RngExt;

use crate::common::backend::{Backend, assemble};
use crate::common::product::{Product, SCHEMES, any_weights, any_weights_in};
use crate::common::{Rng, assert_same, finite_sample, message, rng};
use crate::matmul::{any_product, cpus};

/// Experts that were quantized apart, and what each gives alone.
struct Experts {
    alone: Vec<Quantized>,
    bias: Vec<f32>,
}

impl Experts {
    fn new(rng: &mut Rng, scheme: Scheme, [count, outputs, cols]: [usize; 3]) -> Self {
        let stack = any_weights_in(
            rng,
            Layout::new(scheme, outputs, cols).unwrap().stacked(count).unwrap(),
        );
        let part = |bytes: &[u8], expert: usize| {
            bytes[expert * bytes.len() / count..][..bytes.len() / count].to_vec()
        };
        let alone = (0..count).map(|expert| {
            let global = stack.global_scale_buffer().map_or(Vec::new(), |all| part(all, expert));
            let parts = [part(stack.codes(), expert), part(stack.scales(), expert), global];
            assemble(Layout::new(scheme, outputs, cols).unwrap(), parts)
        });
        Self { alone: alone.collect(), bias: finite_sample(rng, count * outputs) }
    }

    fn product(&self, x: &[bf16]) -> Product<bf16, f32, i64> {
        let rows = x.len() / self.alone[0].layout().cols();
        Product {
            bias: Some(self.bias.clone()),
            ..Product::new(x.into(), rows, Quantized::stack(&self.alone).unwrap())
        }
    }

    /// The outputs of each index, with as many indices to each row of x.
    fn one_at_a_time(&self, x: &[bf16], indices: &[i64]) -> Vec<f32> {
        let (outputs, cols) = (self.alone[0].layout().rows(), self.alone[0].layout().cols());
        let rows = x.chunks(cols).flat_map(|row| vec![row; indices.len() * cols / x.len()]);
        let of_one = |(row, &index): (&[bf16], &i64)| match usize::try_from(index) {
            Ok(expert) => {
                let linear = Linear::new(&self.alone[expert])
                    .bias(&self.bias[expert * outputs..][..outputs]);
                reference::matmul(Matrix::new(row, 1, cols).unwrap(), linear).unwrap()
            }
            Err(_) => vec![0.0; outputs],
        };
        rows.zip(indices).flat_map(of_one).collect()
    }
}

#[test]
fn each_index_gets_what_its_expert_alone_gives() {
    let rng = &mut rng(10);
    for scheme in SCHEMES {
        let (experts, indices) = (Experts::new(rng, scheme, [4, 19, 96]), [3, 0, 3, -1, 3, 0]);
        let x = finite_sample(rng, 3 * 96);
        let product = Product { experts: Some((4, indices.into())), ..experts.product(&x) };
        assert_same(&product.everywhere(), &experts.one_at_a_time(&x, &indices), &scheme);
    }
}

/// A GPU gives each route a batch when they are few, and else sorts them into batches of 2 to 32.
#[test]
fn the_bits_do_not_depend_on_the_routing() {
    let rng = &mut rng(14);
    for (scheme, [count, rows, per_row], cols) in [
        (Scheme::Nvfp4, [40, 2, 3], 32),
        (Scheme::Fp8Row, [40, 5, 1], 32),
        (Scheme::Mxfp4, [40, 10, 4], 1056),
        (Scheme::Mxfp6E2m3, [6, 12, 1], 32),
        (Scheme::Nvfp4, [5, 9, 2], 1056),
        (Scheme::Fp8Tile128x128, [3, 20, 1], 160),
        (Scheme::Nvfp4, [3, 50, 3], 32),
        (Scheme::Fp8Row, [3, 20, 2], 33),
    ] {
        let (experts, x) =
            (Experts::new(rng, scheme, [count, 3, cols]), finite_sample(rng, rows * cols));
        // Half go to one expert, so that it has several batches.
        let index = |_| if rng.random() { 1 } else { rng.random_range(-1..count as i64) };
        let indices: Vec<i64> = (0..rows * per_row).map(index).collect();
        let product = Product { experts: Some((count, indices.clone())), ..experts.product(&x) };
        assert_same(
            &product.everywhere(),
            &experts.one_at_a_time(&x, &indices),
            &(scheme, count, rows),
        );
    }
    let experts = Some((3, (0..400).map(|_| rng.random_range(0..3) & 2).collect()));
    Product { experts, ..any_product::<f16, bf16>(rng, Scheme::Mxfp4, [400, 3 * 70, 40]) }
        .on_each(cpus());
}

/// In a stack each matrix starts new tiles, and else they run on from one matrix into the next.
#[test]
fn tiles_of_fp8_may_span_experts_or_not() {
    let (rng, layout) = (&mut rng(15), Layout::new(Scheme::Fp8Tile128x128, 130, 160).unwrap());
    for weights in [
        any_weights_in(rng, layout.stacked(2).unwrap()),
        any_weights(rng, layout.scheme(), 260, 160),
    ] {
        let decoded: Vec<f32> = reference::dequantize(&weights).unwrap();
        let x = Vec::from_iter((0..160).map(|col| if col == 150 { 1.0_f32 } else { 0.0 }));
        let y: Vec<f32> =
            Product { experts: Some((2, vec![0, 1])), ..Product::new(x, 1, weights) }.everywhere();
        for (y, row) in y.iter().zip(decoded.chunks(160)) {
            assert!((y - row[150]).abs() <= row[150].abs() * 1e-6, "{y} for {}", row[150]);
        }
    }
}

#[test]
fn a_token_sums_its_experts_in_order_and_rounds_once() {
    let (rng, [tokens, per_token, outputs, cols]) = (&mut rng(16), [3, 4, 37, 64]);
    let experts = Experts::new(rng, Scheme::Nvfp4, [5, outputs, cols]);
    let indices = [4, 0, 2, 1, -1, 3, 3, 0, -1, -1, -1, -1];
    for rows in [tokens, tokens * per_token] {
        let (x, weights) =
            (finite_sample(rng, rows * cols), finite_sample::<bf16>(rng, indices.len()));
        let routed = experts.one_at_a_time(&x, &indices);
        let mixed = |at: usize| {
            let routes = (at / outputs * per_token..).take(per_token);
            routes.fold(0.0, |sum, route| {
                weights[route].to_f32().mul_add(routed[route * outputs + at % outputs], sum)
            })
        };
        let expected: Vec<f32> = (0..tokens * outputs).map(mixed).collect();
        let product = Product {
            experts: Some((5, indices.into())),
            expert_weights: Some((per_token, weights)),
            ..experts.product(&x)
        };
        assert_same(&product.everywhere(), &expected, &rows);
    }
    let mut weights = finite_sample::<f32>(rng, 6);
    weights[5] = f32::NAN;
    let (experts, expert_weights) = (Some((3, vec![2, 1, 0, 0, 1, 2])), Some((3, weights)));
    let y = Product {
        experts,
        expert_weights,
        ..any_product::<f32, f16>(rng, Scheme::Fp8Row, [2, 3 * 5, 64])
    }
    .everywhere();
    assert!(y[5..].iter().all(|y| y.to_bits() == 0x7fff));
}

#[test]
fn sorted_rows_come_with_their_ends() {
    let rng = &mut rng(17);
    let few = Vec::from_iter((0..70).map(|expert| [0, 2, 3][(expert / 33) as usize]));
    for (ends, rows) in [(vec![0, 9, 9, 45], 50), (vec![2, 3], 3), (few, 4)] {
        let (experts, x) =
            (Experts::new(rng, Scheme::Nvfp4, [ends.len(), 3, 32]), finite_sample(rng, rows * 32));
        let index = |row| ends.iter().position(|&end| end > row).map_or(-1, |expert| expert as i64);
        let expected = experts.one_at_a_time(&x, &Vec::from_iter((0..rows as i32).map(index)));
        assert_same(
            &Product { group_ends: Some(ends), ..experts.product(&x) }.everywhere(),
            &expected,
            &rows,
        );
    }
}

#[test]
fn a_wrong_end_is_an_error_on_the_cpu_and_held_on_a_gpu() {
    let rng = &mut rng(18);
    for (count, rows) in [(4, 9), (20, 9)] {
        let (experts, x) =
            (Experts::new(rng, Scheme::Mxfp4, [count, 3, 32]), finite_sample(rng, rows * 32));
        let with = |ends: [i32; 4]| Product {
            group_ends: Some([&ends[..], &vec![9; count - 4]].concat()),
            ..experts.product(&x)
        };
        let expected = with([0, 5, 5, 9]).on(Backend::Reference).unwrap();
        for backend in Backend::all() {
            match (backend, with([-7, 5, 2, i32::MAX]).on(backend)) {
                (Backend::Gpu(_), got) => assert_same(&got.unwrap(), &expected, &backend),
                (_, got) => assert!(message(got).starts_with("row group 0 ends at -7")),
            }
        }
    }
}

#[test]
fn an_index_out_of_range_is_an_error_on_the_cpu_and_a_row_of_nan_on_a_gpu() {
    fn check<I: mxcast::IndexType + From<i8> + std::fmt::Display>(wrong: I) {
        for count in [2, 6] {
            let Product::<f32, f32> { x, weights, bias, .. } =
                any_product(&mut rng(11), Scheme::Nvfp4, [2, 3 * count, 32]);
            let with = |index| Product {
                bias: bias.clone(),
                experts: Some((count, vec![1.into(), index])),
                ..Product::new(x.clone(), 2, weights.clone())
            };
            let mut expected = with(0.into()).on(Backend::Reference).unwrap();
            expected[3..].fill(f32::from_bits(0x7fff_ffff));
            for backend in Backend::all() {
                match (backend, with(wrong).on(backend)) {
                    (Backend::Gpu(_), got) => assert_same(&got.unwrap(), &expected, &backend),
                    (_, got) => assert_eq!(
                        message(got),
                        format!("row 1 of x asks for expert {wrong}, but there are {count}")
                    ),
                }
            }
        }
    }
    [6, -2, i32::MIN].into_iter().for_each(check);
    [6, -2, 1 << 32, u32::MAX.into(), i64::MAX].into_iter().for_each(check);
}
