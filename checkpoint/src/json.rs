//! JSON objects read member by member, so that a large one is never held as a tree.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::error::error;
use crate::{Error, Result};

/// Calls `visit` with an object's members in order, repeated keys included. Each value is left as it
/// was written. `what` is the subject of a message about the text.
pub fn for_each_member<'a>(
    what: &str,
    text: &'a str,
    visit: impl FnMut(String, &'a str) -> Result<()>,
) -> Result<()> {
    struct Members<Visit>(Visit);
    impl<'a, Visit: FnMut(String, &'a str) -> Result<()>> Visitor<'a> for Members<Visit> {
        type Value = Result<()>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self::Value, M::Error> {
            let mut visited = Ok(());
            while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
                visited = visited.and_then(|()| (self.0)(key, value.get()));
            }
            Ok(visited)
        }
    }
    let mut parser = serde_json::Deserializer::from_str(text);
    let visited = parser.deserialize_map(Members(visit));
    visited.and_then(|visited| parser.end().map(|()| visited)).map_err(malformed(what))?
}

pub fn parse<'a, T: Deserialize<'a>>(what: impl fmt::Display, text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(malformed(what))
}

fn malformed(what: impl fmt::Display) -> impl FnOnce(serde_json::Error) -> Error {
    move |cause| match cause.is_eof() {
        true => error!(Truncated, "{what} is malformed, and seems truncated: {cause}"),
        false => error!(Malformed, "{what} is malformed: {cause}"),
    }
}
