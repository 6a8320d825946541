mod clients;
mod copies;
mod markers;
mod start_up;
