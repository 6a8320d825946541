//! For the benchmarks: the broker has CPU 0, and its load CPU 1.
#![allow(dead_code, reason = "the tests need none of it")]

use rustix::thread::{CpuSet, sched_setaffinity};

use super::Broker;

/// Holds for this thread, and for the threads and processes that it starts.
pub fn pin(cpu: usize) {
    let mut cpus = CpuSet::new();
    cpus.set(cpu);
    sched_setaffinity(None, &cpus).expect("this benchmark needs CPUs 0 and 1");
}

pub fn one_core_broker(flags: &str) -> Broker {
    pin(0);
    let broker = Broker::start(&format!("--cores 1 {flags}"));
    pin(1);
    broker
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Runs the benchmarks whose names contain the program's argument.
pub fn run_wanted(benchmarks: &[(&str, fn())]) {
    let wanted = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    for (name, run) in benchmarks.iter().filter(|(name, _)| name.contains(&wanted)) {
        println!("{name}");
        run();
    }
}
