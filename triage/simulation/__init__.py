"""Mediation on a recorded data set, where the expert answers at once."""
