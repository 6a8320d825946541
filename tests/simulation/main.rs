//! The real shards, storage and state on fake disks and a fake clock, under faults that come from one seed.
//!
//! `docs/simulator.md` says how to run it, and how to add a command.

#[macro_use]
mod promise;

mod borrowers;
mod cluster;
mod command;
mod disks;
mod ending;
mod lone;
mod model;
mod plan;
mod producers;
mod random;
mod totals;
mod transactors;
mod woken;
mod workload;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use cluster::Cluster;
use lone::Lone;
use totals::Totals;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;
use world::{Broker, Trace, World};

/// Panics with the seed if a promise is broken.
fn simulate<B: Broker>(seed: u64, trace: Trace, totals: &mut Totals) -> Trace {
    let mut world = World::<B>::new(seed, trace);
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| world.run())) {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let cause = cause.unwrap_or("a panic").replace('\n', " ");
        let kind = if world.plan.cluster.is_some() { " --cluster" } else { "" };
        // What a panic has left half done may not bear being dropped.
        std::mem::forget(world);
        panic!("seed {seed} failed: {cause}\nTo see it again: tools/simulate{kind} --seed {seed} --trace");
    }
    totals.merge(&world.totals);
    totals.count("seeds");
    world.trace
}

fn replay<B: Broker>(seed: u64) {
    let [first, second] = [(); 2].map(|()| simulate::<B>(seed, Trace::Kept(Vec::new()), &mut Totals::default()));
    let (Trace::Kept(first), Trace::Kept(second)) = (first, second) else { unreachable!() };
    first.iter().zip(&second).for_each(|(first, second)| assert_eq!(first, second, "seed {seed}"));
    assert!(!first.is_empty() && first.len() == second.len(), "seed {seed}");
}

#[test]
fn a_lone_broker_keeps_the_promises_through_a_short_run() {
    let mut totals = Totals::default();
    for seed in 0..40 {
        simulate::<Lone>(seed, Trace::Off, &mut totals);
    }
    println!("{totals}");
}

#[test]
fn a_cluster_keeps_the_promises_and_gives_the_same_trace_twice() {
    replay::<Cluster>(cluster::cheap_seed());
}

#[test]
fn a_seed_gives_the_same_trace_twice() {
    (0..3).for_each(replay::<Lone>);
}

#[test]
#[ignore = "tools/simulate runs it"]
fn long_run() {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect("a setting is a number"));
    let (first, crashes) = (setting("SIMULATE_SEED").unwrap_or(0), setting("SIMULATE_CRASHES").unwrap_or(u64::MAX));
    let duration = Duration::from_secs(setting("SIMULATE_SECONDS").unwrap_or(10));
    let (start, mut totals, mut reports) = (Instant::now(), Totals::default(), 0);
    let simulate = if setting("SIMULATE_CLUSTER").is_some() { simulate::<Cluster> } else { simulate::<Lone> };
    if let Ok(targets) = std::env::var("SIMULATE_LOG") {
        let filter: Targets = targets.parse().expect("it names targets and levels");
        tracing_subscriber::registry().with(fmt::layer().without_time()).with(filter).init();
    }
    for seed in first.. {
        simulate(seed, setting("SIMULATE_TRACE").map_or(Trace::Off, |_| Trace::Printed), &mut totals);
        if totals.get("crashes") >= crashes || start.elapsed() >= duration {
            break;
        }
        if start.elapsed().as_secs() / 60 > reports {
            reports += 1;
            println!("at seed {seed}, after {} crashes", totals.get("crashes"));
        }
    }
    println!("{totals}No promise was broken in {:.0?}, from seed {first}.", start.elapsed());
}
