"""What cgfuzz runs inside a Python target. It needs only the standard library of CPython 3.10 or later.

`importer`, `instrument`, `probes` and `values` measure any program, threaded or not. The `agent` modules and
`tracebacks` run in a service. The rest serves the batch protocol of protocol.h, starting from `main`.
"""
