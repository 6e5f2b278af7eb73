//! Assertions on `mxcast::verify`'s outcomes.

use std::fmt::Debug;

use mxcast::verify::{BoxError, Check, Input, Inputs, Scalar, each};

use super::backend::Backend;

/// Checks that two functions give the same bits for each input.
#[track_caller]
pub fn assert_agree<I: Input, O: Scalar>(
    inputs: &Inputs<I>,
    expected: impl Fn(I) -> O + Sync,
    got: impl Fn(I) -> O + Sync,
    context: &dyn Debug,
) {
    let outcome = Check::new(inputs.clone()).run(each(expected), each(got)).unwrap();
    assert!(outcome.passed() && outcome.cases == inputs.len(), "{context:?}: {outcome}");
}

/// Checks that every back end, the reference too, gives these bits for each input.
#[track_caller]
pub fn assert_everywhere<I: Input, O: Scalar>(
    inputs: &Inputs<I>,
    expected: impl Fn(I) -> O + Sync,
    got: impl Fn(Backend, &[I]) -> Vec<O> + Sync,
    context: &dyn Debug,
) {
    let (backends, got) = (Vec::from_iter(Backend::all()), &got);
    let on = |&backend: &Backend| {
        move |batch: &[I], results: &mut [O]| -> Result<(), BoxError> {
            results.copy_from_slice(&got(backend, batch));
            Ok(())
        }
    };
    let subjects = Vec::from_iter(backends.iter().map(on));
    let outcomes = Check::new(inputs.clone()).run_each(each(expected), &subjects).unwrap();
    for (backend, outcome) in backends.iter().zip(outcomes) {
        let passed = outcome.passed() && outcome.cases == inputs.len();
        assert!(passed, "{context:?} on {backend:?}: {outcome}");
    }
}
