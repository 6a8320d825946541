//! The commands that work on a data directory, and not through a broker.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::findings::print_findings;
use super::output::Output;
use crate::offline;
use crate::protocol::http::json;
use crate::runtime::Executor;
use crate::storage::{Directory, StorageError};

#[derive(Args)]
#[command(after_help = "It exits with 1 if it finds damage.\n\nExample:\n  halfpipe verify /var/lib/halfpipe")]
pub(super) struct Verify {
    data_dir: PathBuf,
    /// Print one JSON object per line
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub(super) struct Copy {
    /// It is only read
    data_dir: PathBuf,
    /// Where to write; it must be empty or missing
    new_dir: PathBuf,
    /// Print one JSON object per line
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub fn run(self) -> anyhow::Result<()> {
        let (directory, mut output) = (Directory::open_stopped(&self.data_dir)?, Output::new(self.json));
        let report =
            with_progress(&directory, 1, async |progress| offline::verify(&directory.folders(), progress).await)?;
        print_findings(&report, &mut output)?;
        let (found, path) = (report.findings.len(), self.data_dir.display());
        match (self.json, found) {
            (true, _) => output.object(&json!({"damaged": found}))?,
            (false, 0) => output.say(format!("{path} is whole."))?,
            (false, _) => {}
        }
        output.flush()?;
        ensure!(
            found == 0,
            "{path} is damaged in {found} place{}. Restore a backup, or keep what is left with `halfpipe salvage`",
            if found == 1 { "" } else { "s" }
        );
        Ok(())
    }
}

impl Copy {
    pub fn backup(self) -> anyhow::Result<()> {
        let (directory, _locks) = Directory::open_for_copying(&self.data_dir)?;
        ensure!(
            !directory.is_in_cluster(),
            "{} belongs to a node of a cluster, whose shards cannot be copied as of one moment. Stop the node, and use `halfpipe salvage`",
            self.data_dir.display()
        );
        let (copy, mut output) = (directory.begin_copy(&self.new_dir)?, Output::new(self.json));
        let let_time_pass = async { std::thread::sleep(Duration::from_millis(2)) };
        let run = async |progress: &dyn Fn(u64)| {
            offline::backup(&directory.folders(), &copy.folders(), let_time_pass, progress).await
        };
        let millis = with_progress(&directory, 1, run).map_err(|error| unfinished(&error, &self.new_dir))?;
        copy.finish_copy()?;
        let (time, path) = (json::time(millis), self.new_dir.display());
        let text = format!("{path} has all that was logged up to {time}. To restore it, serve it with --data-dir.");
        output.result(&json!({"path": self.new_dir.to_string_lossy(), "time": time}), text)?;
        Ok(output.flush()?)
    }

    pub fn salvage(self) -> anyhow::Result<()> {
        let directory = Directory::open_stopped(&self.data_dir)?;
        let (copy, mut output) = (directory.begin_copy(&self.new_dir)?, Output::new(self.json));
        let run =
            async |progress: &dyn Fn(u64)| offline::salvage(&directory.folders(), &copy.folders(), progress).await;
        let report = with_progress(&directory, 2, run).map_err(|error| unfinished(&error, &self.new_dir))?;
        // Nobody gets a directory without having been told what it lacks.
        print_findings(&report, &mut output)
            .and_then(|()| output.flush())
            .map_err(|error| unfinished(&error, &self.new_dir))?;
        copy.finish_copy()?;
        let losses = report.findings.iter().map(|finding| finding.losses.len()).sum::<usize>();
        let text = format!(
            "{} has all{}. Serve it with --data-dir; {} is as it was.",
            self.new_dir.display(),
            if losses == 0 { ", and nothing was given up" } else { " but what is listed above as lost" },
            self.data_dir.display()
        );
        output.result(&json!({"path": self.new_dir.to_string_lossy(), "losses": losses}), text)?;
        Ok(output.flush()?)
    }
}

fn unfinished(error: &dyn std::fmt::Display, path: &Path) -> anyhow::Error {
    anyhow!("{error}. {} is unfinished, and no broker will open it; remove it", path.display())
}

/// Shows a bar on standard error, if that is a terminal, for work that reads the directory so many times.
fn with_progress<T>(
    directory: &Directory,
    passes: u64,
    work: impl AsyncFnOnce(&dyn Fn(u64)) -> Result<T, StorageError>,
) -> anyhow::Result<T> {
    let style = ProgressStyle::with_template("{wide_bar} {binary_bytes}/{binary_total_bytes} ({eta} left)");
    let bar = ProgressBar::new(passes * directory.size()).with_style(style.expect("the template is well-formed"));
    let result = Executor::new(None)?.run(work(&|bytes| bar.inc(bytes)));
    bar.finish_and_clear();
    Ok(result?)
}
