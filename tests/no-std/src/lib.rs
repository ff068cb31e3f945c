//! A program has one panic handler, and `std` brings its own. This crate defines another, so it
//! stops compiling as soon as `rota-core` or anything below it links `std`.
//!
//! The handler sits behind a feature because a build of the whole workspace turns on `std` in
//! shared dependencies. `make test` checks this crate alone, with the feature.
#![no_std]

pub use rota_core::simulate;

#[cfg(feature = "check")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
