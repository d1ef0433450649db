"""What cgfuzz runs inside a Python target. It needs only the standard library of CPython 3.10 or later.

`importer`, `instrument`, `probes` and `values` measure any program, threaded or not, and know
nothing of the fork server. The rest serves the batch protocol of protocol.h, starting from `main`.
"""
