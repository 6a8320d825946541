mod clients;
mod copies;
mod start_up;
