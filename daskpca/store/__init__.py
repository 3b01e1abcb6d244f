"""Writes results so that they are whole or absent, and can be opened without daskpca.

`outputs` writes, `results` reads, and `earlier_outputs` appends samples. `schema` turns a model
into Datasets, and `groups` makes those *plain*: only numbers, text and JSON. `formats` turns plain
groups into files, each with a *seal*: a checksum that tells whether it has been changed since.
`commit` puts the finished files in their place.
"""
