"""The parts of labs/check."""
