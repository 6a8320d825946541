mod clients;
mod start_up;
