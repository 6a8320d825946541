mod start_up;
