"""Finds the FLOPs of a step and the peak of its device, for MFU."""
