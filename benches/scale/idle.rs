//! Idle connections: the memory that each holds once it has made a request.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::common::client::{self, Connection};
use crate::common::load::Load;
use crate::common::report::Report;
use crate::lab::{Lab, ROOMY_LIMIT};

const SETTLE: Duration = Duration::from_secs(1);

pub fn run(lab: &Lab, report: &mut Report, count: u32) -> Result<()> {
    // The default keeps half of the open files for upstreams.
    let tidegate =
        lab.tidegate(None, &format!("{ROOMY_LIMIT}[bounds]\nconnections = {}\n", count + 100))?;
    let server = &tidegate.server;
    // On one connection: what more of them freed would be reused below, and go uncounted.
    Load::of(100).over(1).run(server.address, |_| client::get("/", 0))?;
    let before = server.memory()?;

    let runtime = client::runtime()?;
    let open_and_use = async || {
        let mut connection = Connection::open(server.address).await?;
        let status = connection.send(&client::get("/", 0)).await?;
        ensure!(status == 200, "expected status 200, but got {status}");
        Ok(connection)
    };
    let _held = (0..count).map(|_| runtime.block_on(open_and_use())).collect::<Result<Vec<_>>>()?;
    thread::sleep(SETTLE);

    let each = (server.memory()? - before) / f64::from(count) / 1e3;
    let open = server.descriptors()?;
    ensure!(open >= count as usize, "{count} connections left only {open} descriptors open");
    report.at_most(&format!("{count} idle connections: memory for each"), each, 25.0, "KB");
    Ok(())
}
