"""Filling scattered gaps by regularised EM (Josse and Husson, 2012), before a solver runs.

Each pass fills the gaps from the current model and summarises the filled rows (``expectation``),
which gives the next model (``em``). The solver then runs on tiles that are filled from the last
one (``filling``). The filled matrix exists only a tile at a time.
"""
