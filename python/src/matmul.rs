//! The matrix product.

use mxcast::call::{Layer, Op, Output};

use crate::arguments::dtype_name;
use crate::call::{Access, Call};
use crate::error::{Result, refuse};
use crate::helpers::Object;
use crate::quantized::Held;
use crate::shape::Shape;

pub fn matmul<'py>(call: &Call<'py>) -> Result<Object<'py>> {
    let q = Held::of(call.needed("q")?, "q")?;
    let (values, x_type) = call.values(&call.needed("x")?, "x", Access::Rows)?;
    let (x, weights) = (call.matrix(&values, x_type)?, q.read(call)?);
    let (experts, x_shape, q_shape) = (call.indices("experts")?, &values.shape, &q.form.shape);
    let (ends, expert_weights) = (call.take("group_ends"), call.take("expert_weights"));
    if experts.is_some() && ends.is_some() {
        return refuse!(
            ValueError,
            "experts and group_ends each say which matrix a row takes: give one"
        );
    } else if q_shape.len() != 2 + usize::from(experts.is_some() || ends.is_some()) {
        return refuse!(
            ValueError,
            "q must be [N, K], or with experts [E, N, K], but is {q_shape}"
        );
    } else if x_shape.last() != q_shape.last() {
        return refuse!(
            ValueError,
            "x is {x_shape} and q is {q_shape}, but their last axes must be equal"
        );
    }
    let rows = x_shape.before(1);
    let routes = match &experts {
        Some((shape, _)) if **shape != *rows && (shape.is_empty() || shape.before(1) != rows) => {
            return refuse!(
                ValueError,
                "wrong shape for experts: x is {x_shape}, so expected {} or that and one more axis, got {shape}",
                Shape::from_iter(rows.iter().copied())
            );
        }
        Some((shape, _)) => shape.clone(),
        None => Shape::from_iter(rows.iter().copied()),
    };
    let rows_of_y = routes.before(usize::from(expert_weights.is_some()));
    let shape = Shape::joined(rows_of_y, &[q_shape[q_shape.len() - 2]]);
    let (result, memory, dtype) = call.values_output(&shape, || Ok(x_type))?;

    let mut layer = Layer::new(weights, dtype);
    if let Some((_, indices)) = experts {
        layer = layer.experts(q_shape[0], indices);
    }
    if let Some(ends) = ends {
        let ends = call.array(&ends, "group_ends", &["int32"], Access::Read)?;
        ends.shape.check_is(&q_shape[..1], "group_ends")?;
        layer = layer.group_ends(call.read(&ends)?);
    }
    if let Some(given) = expert_weights {
        let (given, kind) = call.values(&given, "expert_weights", Access::Read)?;
        given.shape.check_is(&routes, "expert_weights")?;
        layer = layer.expert_weights(routes.last().copied().unwrap_or(1), call.read(&given)?, kind);
    }
    if let Some(bias) = call.take("bias") {
        let bias = call.array(&bias, "bias", &[dtype_name(dtype)], Access::Read)?;
        bias.shape.check_is(q_shape.before(1), "bias")?;
        layer = layer.bias(call.read(&bias)?);
    }
    call.run(&Op::Matmul { x, layer }, Output::Plain(memory)).map(|()| result)
}
