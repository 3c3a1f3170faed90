//! A running sum of times. Nonsense can take one past 64 bits, and it must not wrap where Python's goes on.

use std::ops::AddAssign;

use pyo3::prelude::*;
use serde::ser::Error;
use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Default, FromPyObject)]
pub struct Wide(pub i128);

impl AddAssign<i64> for Wide {
    fn add_assign(&mut self, more: i64) {
        self.0 += i128::from(more);
    }
}

impl Serialize for Wide {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match u64::try_from(self.0) {
            Ok(natural) => serializer.serialize_u64(natural),
            Err(_) => serializer.serialize_i64(i64::try_from(self.0).map_err(S::Error::custom)?),
        }
    }
}
