mod bad_input;
mod leases;
mod producers;
