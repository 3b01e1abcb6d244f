"""Gets the bytes of chunks from a distant store, many at once and before they are needed.

A source names its ``Request``s, a ``Lookahead`` starts them within a budget of bytes, and a
``Client`` carries them out on its event loop, as fast as the server's ``Throttle`` allows. Nothing
here decodes a chunk: that is left to the threads that compute.
"""
