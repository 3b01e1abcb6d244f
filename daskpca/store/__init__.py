"""Results as outputs that are whole or absent, and open without daskpca.

`outputs` writes, `results` reads, and `appending` adds samples. `schema` says what a model is as
Datasets, and `groups` makes those plain. `formats` turns plain groups into files and tells whether
one is untouched, and `commit` puts it in its place.
"""
