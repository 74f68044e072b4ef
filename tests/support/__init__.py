"""Simulations, mocks and plugins that several tests share. Real programs are in `testbed`."""
