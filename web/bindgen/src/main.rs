//! `rota-bindgen MODULE.wasm FOLDER`. Used as a library, the generator always has the version of
//! `wasm-bindgen` that is in `Cargo.lock`, which an installed tool would not.

use anyhow::{Result, bail};
use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [module, folder] = &arguments[..] else { bail!("usage: rota-bindgen MODULE.wasm FOLDER") };
    Bindgen::new()
        .input_path(module)
        .web(true)?
        .typescript(true)
        .remove_name_section(true)
        .remove_producers_section(true)
        .generate(folder)?;
    Ok(std::fs::write(
        std::path::Path::new(folder).join("package.json"),
        "{\"type\":\"module\"}\n",
    )?)
}
