"""Arrays that lie in files, and what their stored values mean.

Whatever opened an array gives a ``Description`` of it, which names its format. One ``Decoding``
follows from that, so every way in gives the same numbers.
"""
