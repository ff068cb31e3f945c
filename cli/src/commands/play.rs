//! `rota play`. It only hands out files: the scheduler runs in the browser.

use std::net::TcpListener;

use anyhow::{Result, anyhow, ensure};
use clap::Args;

use crate::{site, sys};

const USUAL_ADDRESS: &str = "127.0.0.1:7680";

#[derive(Args)]
pub struct Arguments {
    /// Where to listen; 0.0.0.0:7680 serves a whole class [default: 127.0.0.1:7680, or any free port]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
}

pub fn main(Arguments { listen }: Arguments) -> Result<()> {
    ensure!(site::is_built(), site::HOW_TO_GET);
    let listener = match &listen {
        Some(address) => TcpListener::bind(address).map_err(|error| {
            anyhow!(
                "cannot listen on {address}: {}; give a free HOST:PORT, as {USUAL_ADDRESS}",
                sys::reason(&error)
            )
        })?,
        None => TcpListener::bind(USUAL_ADDRESS).or_else(|_| TcpListener::bind("127.0.0.1:0"))?,
    };
    listener.set_nonblocking(true)?;
    match listener.local_addr()? {
        everywhere if everywhere.ip().is_unspecified() => {
            say!("http://{}:{}/", sys::host_name(), everywhere.port())
        }
        address => say!("http://{address}/"),
    }
    note!("The playground is at that address until you press Ctrl-C.");
    let routes = axum::Router::new().fallback(axum::routing::get(site::file));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(async {
        axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await
    })?)
}
