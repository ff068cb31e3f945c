//! A job's output and its supervisor, for a client on another machine. The server has checked the
//! client's rights, and only passes the bytes on.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use super::copies::Copies;
use super::errand::Errand;
use super::folders::Folders;
use super::needs::{Unmet, with_timeout};
use crate::payload::Workdir;
use crate::supervisor::CHUNK;
use crate::supervisor::capture::piece_of;
use crate::supervisor::spawn::Identity;
use crate::sys;
use crate::wire::frame;
use crate::wire::link::{Connection, Needs, Service, Unavailable};
use crate::wire::run::{RunFiles, ToSupervisor};

pub async fn serve(
    folders: &Folders,
    copies: &Copies,
    service: Service,
    client: Connection,
) -> io::Result<()> {
    match service {
        Service::Output { file: Some(file), owner, .. } => {
            send_output(file.into(), Some(owner), client).await
        }
        Service::Output { job, .. } => send_output(folders.capture(job), None, client).await,
        Service::Supervisor(run) => connect_supervisor(folders.files(run), client).await,
        Service::Snapshot(run) => {
            copies.connect(run, client).await;
            Ok(())
        }
        Service::Written { workdir, owner } => send_written(workdir, owner, client).await,
    }
}

async fn send_written(workdir: Workdir, owner: Needs, mut client: Connection) -> io::Result<()> {
    let found =
        with_timeout(move || Ok(owner.ids_here().map(|(uid, gid)| Identity::new(uid, gid))?));
    let found = found.await.map_err(unavailable);
    frame::write_async(&mut client, &found.as_ref().map(|_| 0u64).map_err(Clone::clone)).await?;
    let (identity, (client, passing)) =
        (found.or(Err(ErrorKind::NotFound))?, sys::socket::bridge(client)?);
    // The client takes its time over each large file that it compares with its own.
    client.set_write_timeout(None)?;
    sys::on_own_thread(move || Errand::SendWritten(workdir).run(&identity, Some(client), None));
    passing.await;
    Ok(())
}

fn unavailable(unmet: Unmet) -> Unavailable {
    Unavailable { not_found: false, why: unmet.reason().unwrap_or_default().into() }
}

async fn connect_supervisor(files: RunFiles, mut client: Connection) -> io::Result<()> {
    let found = tokio::task::spawn_blocking(move || files.await_supervisor()).await?;
    let gone = || Unavailable { not_found: true, why: "it has just ended".into() };
    frame::write_async(&mut client, &found.as_ref().map(|_| 0u64).ok_or_else(gone)).await?;
    let supervisor = found.ok_or(ErrorKind::NotFound)?;
    supervisor.set_nonblocking(true)?;
    let mut supervisor = tokio::net::UnixStream::from_std(supervisor)?;
    // The supervisor takes this process for the server, whose orders are not the client's to give.
    let opening @ (ToSupervisor::Attach { .. }
    | ToSupervisor::Read(_)
    | ToSupervisor::Step(_)
    | ToSupervisor::Reserve(_)
    | ToSupervisor::Rejoin { .. }
    | ToSupervisor::Tether(_)
    | ToSupervisor::Measure
    | ToSupervisor::SignalNumbered { .. }
    | ToSupervisor::SignalTasks { .. }) = frame::read_async(&mut client).await?
    else {
        return Ok(());
    };
    frame::write_async(&mut supervisor, &opening).await?;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut supervisor, CHUNK, CHUNK)
        .await
        .map(drop)
}

/// A file is read as its `owner`. Without one it is a capture, which is the node's own.
async fn send_output(
    path: PathBuf,
    owner: Option<Needs>,
    mut client: Connection,
) -> io::Result<()> {
    let capture = owner.is_none().then(|| path.clone());
    let opened = with_timeout(move || {
        let (uid, gid) = owner.map_or(Ok((sys::own_uid(), 0)), |owner| owner.ids_here())?;
        let open = || {
            let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
            let file = File::options().read(true).custom_flags(flags).open(&path)?;
            io::Result::Ok((file.metadata()?.ino(), file))
        };
        Ok(Identity::new(uid, gid).run(|| Ok(open()))?)
    });
    let opened = match opened.await {
        Ok(file) => file.map_err(|error| Unavailable {
            not_found: error.kind() == ErrorKind::NotFound,
            why: sys::reason(&error),
        }),
        Err(unmet) => Err(unavailable(unmet)),
    };
    let answer = opened.as_ref().map(|(inode, _)| *inode).map_err(Clone::clone);
    frame::write_async(&mut client, &answer).await?;
    let file = Arc::new(opened.map_err(|_| ErrorKind::NotFound)?.1);
    loop {
        let offset: u64 = frame::read_at_most(&mut client, 16).await?;
        let (file, capture) = (file.clone(), capture.clone());
        let piece =
            tokio::task::spawn_blocking(move || piece_of(&file, capture.as_deref(), offset));
        frame::write_async(&mut client, &piece.await??).await?;
    }
}
