"""The libraries of bench_harness.py, and the reference harnesses that their packages lack."""
