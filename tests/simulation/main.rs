//! The real shards, storage and state on fake disks and a fake clock, under faults that come from one seed.
//!
//! `docs/simulator.md` says how to run it, and how to add a command.

#[macro_use]
mod promise;

mod backup;
mod borrowers;
mod command;
mod damage;
mod ending;
mod faults;
mod full_disk;
mod model;
mod node;
mod plan;
mod producers;
mod random;
mod salvage;
mod totals;
mod transactors;
mod workload;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use totals::Totals;
use world::{Trace, World};

const SHORT_RUN_SEEDS: u64 = 40;

/// Panics with the seed if a promise is broken.
fn simulate(seed: u64, trace: Trace, totals: &mut Totals) -> Trace {
    let mut world = World::new(seed, trace);
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| world.run())) {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let cause = cause.unwrap_or("a panic").replace('\n', " ");
        panic!("seed {seed} failed: {cause}\nTo see it again: tools/simulate --seed {seed} --trace");
    }
    totals.merge(&world.totals);
    totals.count("seeds");
    world.trace
}

#[test]
fn the_promises_hold_through_a_short_run() {
    let mut totals = Totals::default();
    for seed in 0..SHORT_RUN_SEEDS {
        simulate(seed, Trace::Off, &mut totals);
    }
    println!("{totals}");
}

#[test]
fn a_seed_gives_the_same_trace_twice() {
    for seed in 0..3 {
        let [first, second] = [(); 2].map(|()| simulate(seed, Trace::Kept(Vec::new()), &mut Totals::default()));
        let (Trace::Kept(first), Trace::Kept(second)) = (first, second) else { unreachable!() };
        assert!(!first.is_empty() && first.len() == second.len(), "seed {seed}");
        first.iter().zip(&second).for_each(|(first, second)| assert_eq!(first, second, "seed {seed}"));
    }
}

#[test]
#[ignore = "tools/simulate runs it"]
fn long_run() {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect("a setting is a number"));
    let (first, crashes) = (setting("SIMULATE_SEED").unwrap_or(0), setting("SIMULATE_CRASHES").unwrap_or(u64::MAX));
    let duration = Duration::from_secs(setting("SIMULATE_SECONDS").unwrap_or(10));
    let (start, mut totals, mut reports) = (Instant::now(), Totals::default(), 0);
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
