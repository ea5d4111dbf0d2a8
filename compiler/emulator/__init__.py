"""Runs GPU kernels on the host, behind stand-ins for the vendors' drivers. For tests only."""

from tensorc.emulator.driver import StandIn, stand_in, stand_in_driver

__all__ = ["StandIn", "stand_in", "stand_in_driver"]
