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
    if q_shape.len() != 2 + usize::from(experts.is_some()) {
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
    let shape = Shape::joined(x_shape.before(1), &[q_shape[q_shape.len() - 2]]);
    let (result, memory, dtype) = call.values_output(&shape, || Ok(x_type))?;

    let mut layer = Layer::new(weights, dtype);
    if let Some((shape, indices)) = experts {
        shape.check_is(x_shape.before(1), "experts")?;
        layer = layer.experts(q_shape[0], indices);
    }
    if let Some(bias) = call.take("bias") {
        let bias = call.array(&bias, "bias", &[dtype_name(dtype)], Access::Read)?;
        bias.shape.check_is(q_shape.before(1), "bias")?;
        layer = layer.bias(call.read(&bias)?);
    }
    call.run(&Op::Matmul { x, layer }, Output::Plain(memory)).map(|()| result)
}
