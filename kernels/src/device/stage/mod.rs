//! The stages after the partition, in the order in which a kernel that quantizes runs them:
//!
//! ```text
//! select -> partition -> load -> rotate -> transform -> scale -> encode -> store
//!                                              |
//!                                              +-> reduce: the amax pass
//! ```
//!
//! By columns, `transpose` stands in for the load. Dequantizing loads codes and scales, decodes, and
//! stores values. A product has `load_weights`, for tensor cores `shared_weights`, and `output`.

pub mod candidates;
pub mod encode;
pub mod load;
pub mod load_weights;
pub mod output;
pub mod reduce;
pub mod rotate;
pub mod scale;
pub mod scale_memory;
pub mod search;
pub mod search_across;
pub mod select;
pub mod shared_weights;
pub mod sort;
pub mod squares;
pub mod store;
pub mod transform;
pub mod transpose;
pub mod weights;
