"""The parts of `compare`: its cells and targets, one measurement, and the report."""
