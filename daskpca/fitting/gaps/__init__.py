"""What a fit does about scattered gaps, before a solver runs.

``whole_samples`` and ``whole_features`` leave out what has gaps, and ``means`` fills the gaps with
each feature's mean.

The rest is regularised EM (Josse and Husson, 2012). Each pass fills the gaps from the current model
and summarises the filled rows (``expectation``), which gives the next model (``em``). The solver
then runs on tiles that are filled from the last one (``filler``). The filled matrix exists only a
tile at a time.
"""
