//! A twin for the bytes of a stream. serde takes a `Vec<u8>` one byte at a time, which would cost a
//! large copy more than its encryption. postcard writes the same bytes for both.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Added, as_is};

/// In the declaration of a message, this stands for a field of type `Vec<u8>`. It suits no record,
/// since it cannot be read back from JSON.
#[derive(Clone)]
pub struct Bytes(Vec<u8>);

as_is!(Bytes);

/// `frozen!` calls these in place of those of `Format`.
impl Bytes {
    pub fn freeze(bytes: &[u8], _: &mut Added) -> Bytes {
        Bytes(bytes.into())
    }

    pub fn thaw(twin: Bytes, _: &mut Added) -> Vec<u8> {
        twin.0
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
        <&[u8]>::deserialize(from).map(|bytes| Bytes(bytes.into()))
    }
}
