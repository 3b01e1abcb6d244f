"""What a fit does about scattered gaps, before a solver runs.

``whole_samples`` leaves out the samples that have any, and ``means`` fills them with the means.

The rest is regularised EM (Josse and Husson, 2012). Each pass fills the gaps from the current model
and summarises the filled rows (``expectation``), which gives the next model (``em``). The solver
then runs on tiles that are filled from the last one (``filling``). The filled matrix exists only a
tile at a time.
"""
