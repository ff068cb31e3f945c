//! How twins are declared, and those of plain values and containers.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Added, Format};

/// Declares a type's twin, and the conversions to and from it. A field that the declaration lacks
/// is a compile error. Fields after `added` came later than the twin, and those after `unstored`
/// are never written. A backup is JSON and has the fields' names, so a field that is renamed keeps
/// its stored name with `#[serde(rename)]`.
macro_rules! frozen {
    () => {};
    (struct $name:ident($inner:ty); $($rest:tt)*) => {
        impl $crate::formats::Format for $name {
            type Twin = $crate::formats::Twin<$inner>;

            fn freeze(&self, added: &mut $crate::formats::Added) -> Self::Twin {
                <$inner as $crate::formats::Format>::freeze(&self.0, added)
            }

            fn thaw(twin: Self::Twin, added: &mut $crate::formats::Added) -> Self {
                Self(<$inner as $crate::formats::Format>::thaw(twin, added))
            }
        }
        $crate::formats::frozen!($($rest)*);
    };
    (struct $name:ident {
        $($(#[$field_meta:meta])* $field:ident: $type:ty),*
        $(; added $($new:ident: $new_type:ty),+)?
        $(; unstored $($unstored:ident),+)?
    } $($rest:tt)*) => {
        const _: () = {
            use $crate::formats::{Added, Format, Twin};

            #[derive(serde::Serialize, serde::Deserialize)]
            pub struct Frozen { $($(#[$field_meta])* $field: Twin<$type>),* }

            impl Format for $name {
                type Twin = Frozen;

                fn freeze(&self, added: &mut Added) -> Frozen {
                    let Self { $($field,)* $($($new,)+)? $($($unstored: _,)+)? } = self;
                    $($(added.put::<$new_type>(concat!(stringify!($name), ".", stringify!($new)), $new);)+)?
                    Frozen { $($field: <$type>::freeze($field, added)),* }
                }

                fn thaw(twin: Frozen, added: &mut Added) -> Self {
                    Self {
                        $($($new: added.take(concat!(stringify!($name), ".", stringify!($new))),)+)?
                        $($field: <$type>::thaw(twin.$field, added),)*
                        $($($unstored: Default::default(),)+)?
                    }
                }
            }
        };
        $crate::formats::frozen!($($rest)*);
    };
    ($(#[$meta:meta])* enum $name:ident {
        $($variant:ident
            $(($($item:ident: $item_type:ty),* $(; added $($new_item:ident: $new_item_type:ty),+)?))?
            $({ $($field:ident: $type:ty),* $(; added $($new:ident: $new_type:ty),+)? })?
        ),*
    } $($rest:tt)*) => {
        const _: () = {
            use $crate::formats::*;

            #[derive(serde::Serialize, serde::Deserialize)]
            $(#[$meta])*
            pub enum Frozen { $($variant $(($(Twin<$item_type>),*))? $({ $($field: Twin<$type>),* })?),* }

            impl Format for $name {
                type Twin = Frozen;

                #[allow(unused_variables, reason = "an enum may have no fields")]
                fn freeze(&self, added: &mut Added) -> Frozen {
                    match self {$(
                        Self::$variant $(($($item,)* $($($new_item,)+)?))? $({ $($field,)* $($($new,)+)? })? => {
                            $($($(added.put::<$new_item_type>(concat!(stringify!($name), ".", stringify!($variant), ".", stringify!($new_item)), $new_item);)+)?)?
                            $($($(added.put::<$new_type>(concat!(stringify!($name), ".", stringify!($variant), ".", stringify!($new)), $new);)+)?)?
                            Frozen::$variant
                                $(($(<$item_type>::freeze($item, added)),*))?
                                $({ $($field: <$type>::freeze($field, added)),* })?
                        }
                    )*}
                }

                #[allow(unused_variables, reason = "an enum may have no fields")]
                fn thaw(twin: Frozen, added: &mut Added) -> Self {
                    match twin {$(
                        Frozen::$variant $(($($item),*))? $({ $($field),* })? => Self::$variant
                            $((
                                $(<$item_type>::thaw($item, added),)*
                                $($(added.take(concat!(stringify!($name), ".", stringify!($variant), ".", stringify!($new_item))),)+)?
                            ))?
                            $({
                                $($field: <$type>::thaw($field, added),)*
                                $($($new: added.take(concat!(stringify!($name), ".", stringify!($variant), ".", stringify!($new))),)+)?
                            })?,
                    )*}
                }
            }
        };
        $crate::formats::frozen!($($rest)*);
    };
}
pub(crate) use frozen;

/// Makes types their own twins. That suits a number, a text or a word from a list that only grows.
macro_rules! as_is {
    ($($type:ty),+) => {$(
        impl $crate::formats::Format for $type {
            type Twin = Self;

            fn freeze(&self, _: &mut $crate::formats::Added) -> Self {
                Clone::clone(self)
            }

            fn thaw(twin: Self, _: &mut $crate::formats::Added) -> Self {
                twin
            }

            fn freeze_all(all: &[Self], _: &mut $crate::formats::Added) -> Vec<Self> {
                all.to_vec()
            }

            fn thaw_all(all: Vec<Self>, _: &mut $crate::formats::Added) -> Vec<Self> {
                all
            }
        }
    )+};
}
pub(crate) use as_is;

as_is!(bool, u8, u16, u32, u64, usize, i32, i64, f64, String, Arc<str>, OsString);

/// Each container's twin is the same container, or a plainer one, of its contents' twins.
macro_rules! containers {
    ($([$($bounds:tt)*] $live:ty => $twin:ty $(where ($($clause:tt)*))?,
        |$value:pat_param, $added:ident| $freeze:expr, |$frozen:pat_param| $thaw:expr;)*) => {$(
        impl<$($bounds)*> Format for $live $(where $($clause)*)? {
            type Twin = $twin;

            fn freeze(&self, $added: &mut Added) -> $twin {
                let $value = self;
                $freeze
            }

            fn thaw($frozen: $twin, $added: &mut Added) -> Self {
                $thaw
            }
        }
    )*};
}

containers! {
    [T: Format] Option<T> => Option<T::Twin>,
        |value, added| value.as_ref().map(|one| one.freeze(added)),
        |twin| twin.map(|one| T::thaw(one, added));
    [T: Format, E: Format] Result<T, E> => Result<T::Twin, E::Twin>,
        |value, added| value.as_ref().map(|ok| ok.freeze(added)).map_err(|why| why.freeze(added)),
        |twin| twin.map(|ok| T::thaw(ok, added)).map_err(|why| E::thaw(why, added));
    [T: Format] Box<T> => Box<T::Twin>,
        |value, added| Box::new(T::freeze(value, added)),
        |twin| Box::new(T::thaw(*twin, added));
    [T: Format] Arc<T> => T::Twin,
        |value, added| T::freeze(value, added),
        |twin| Arc::new(T::thaw(twin, added));
    [T: Format] Vec<T> => Vec<T::Twin>,
        |all, added| T::freeze_all(all, added),
        |twins| T::thaw_all(twins, added);
    [T: Format] Arc<[T]> => Vec<T::Twin>,
        |all, added| T::freeze_all(all, added),
        |twins| T::thaw_all(twins, added).into();
    [T: Format, const N: usize] [T; N] => [T::Twin; N] where ([T::Twin; N]: Serialize + DeserializeOwned),
        |all, added| all.each_ref().map(|one| one.freeze(added)),
        |twins| twins.map(|one| T::thaw(one, added));
    [T: Format + Ord] BTreeSet<T> => Vec<T::Twin>,
        |all, added| all.iter().map(|one| one.freeze(added)).collect(),
        |twins| T::thaw_all(twins, added).into_iter().collect();
    [K: Format<Twin: Ord> + Ord, V: Format] BTreeMap<K, V> => BTreeMap<K::Twin, V::Twin>,
        |all, added| all.iter().map(|(key, one)| (key.freeze(added), one.freeze(added))).collect(),
        |twins| twins.into_iter().map(|pair| <(K, V)>::thaw(pair, added)).collect();
    [A: Format, B: Format] (A, B) => (A::Twin, B::Twin),
        |(a, b), added| (a.freeze(added), b.freeze(added)),
        |(a, b)| (A::thaw(a, added), B::thaw(b, added));
    [A: Format, B: Format, C: Format] (A, B, C) => (A::Twin, B::Twin, C::Twin),
        |(a, b, c), added| (a.freeze(added), b.freeze(added), c.freeze(added)),
        |(a, b, c)| (A::thaw(a, added), B::thaw(b, added), C::thaw(c, added));
}
