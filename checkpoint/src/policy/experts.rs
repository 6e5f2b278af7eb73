//! The experts of a mixture: linear layers of their own, or stacks with a matrix for each expert.

use std::sync::Arc;

use super::is_number;
use crate::form::{Experts, Stacking};

/// How the names of a layer's two stacks end.
struct Naming {
    gate_and_up: &'static str,
    down: &'static str,
}

const NAMINGS: [Naming; 2] = [
    Naming { gate_and_up: ".experts.gate_up_proj", down: ".experts.down_proj" },
    // Granite.
    Naming { gate_and_up: ".input_linear.weight", down: ".output_linear.weight" },
];
/// What each expert's matrices are called. vLLM passes over any other name in silence.
const PROJECTIONS: [&str; 3] = ["gate_proj", "up_proj", "down_proj"];

/// How a tensor is taken apart, if it is one of a layer's two stacks. `shape_of` finds the other.
pub fn stack<'a>(name: &str, shape_of: impl Fn(&str) -> Option<&'a [usize]>) -> Option<Stacking> {
    let (naming, owner) = NAMINGS.iter().find_map(|naming| {
        Some((naming, name.strip_suffix(naming.gate_and_up).or(name.strip_suffix(naming.down))?))
    })?;
    let shape = |ending| <[usize; 3]>::try_from(shape_of(&format!("{owner}{ending}"))?).ok();
    let ([experts, a, b], [down_experts, c, d]) = (shape(naming.gate_and_up)?, shape(naming.down)?);
    // With H hidden and I inner values, the two are [2I, H] and [H, I], or else [H, 2I] and [I, H].
    // Both cannot hold, since one makes a = 2d and the other a = d.
    let transposed = match () {
        () if experts != down_experts || [experts, c, d].contains(&0) => return None,
        () if (a, b) == (2 * d, c) => false,
        () if (a, b) == (d, 2 * c) => true,
        () => return None,
    };
    let projections = &PROJECTIONS[if name.ends_with(naming.down) { 2..3 } else { 0..2 }];
    let projections = projections.iter().map(|&projection| projection.to_owned()).collect();
    Some(Stacking::Experts(Arc::new(Experts {
        module: format!("{owner}.experts"),
        projections,
        transposed,
    })))
}

/// The module that holds a layer's experts, if this is the weight of one expert's projection.
pub fn module_of(name: &str) -> Option<&str> {
    let (rest, _projection) = name.strip_suffix(".weight")?.rsplit_once('.')?;
    let (module, expert) = rest.rsplit_once('.')?;
    (is_number(expert) && module.rsplit('.').next() == Some("experts")).then_some(module)
}

/// The module of experts that are held together in a way that mxcast does not take apart.
pub fn module_of_other_stack(name: &str, shape: &[usize]) -> Option<String> {
    let (owner, rest) = name.split_once(".experts.").or(name.split_once(".moe."))?;
    let is_stack = shape.len() == 3 || shape.len() == 2 && !rest.ends_with(".weight");
    let holder = if name.contains(".experts.") { "experts" } else { "moe.experts" };
    (is_stack && !rest.ends_with("bias")).then(|| format!("{owner}.{holder}"))
}
