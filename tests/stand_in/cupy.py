"""A second array namespace, for machines without a GPU: NumPy's numbers under CuPy's rules.

Its arrays never turn into NumPy's unasked, and never meet one in arithmetic.
"""

import types

import numpy as np

__version__ = "14.0.0"


def _unwrapped(value, strict=True):
    if isinstance(value, ndarray):
        return value._values
    if isinstance(value, list | tuple):
        return type(value)(_unwrapped(item, strict) for item in value)
    if strict and isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("A NumPy array met an array on the device.")
    return value


def _wrapped(value):
    if isinstance(value, list | tuple):
        return tuple(map(_wrapped, value))
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _on_device(function):
    def call(*args, **kwargs):
        options = {name: _unwrapped(value) for name, value in kwargs.items()}
        return _wrapped(function(*_unwrapped(args), **options))

    return call


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    device = types.SimpleNamespace(mem_info=(2**33, 2**33))

    def __init__(self, values):
        self._values = values

    def get(self):
        return self._values.copy()

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return _on_device(getattr(ufunc, method))(*args, **kwargs)

    def __array_function__(self, function, _types, args, kwargs):
        return _on_device(function)(*args, **kwargs)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._values, name)
        return _on_device(found) if callable(found) else _wrapped(found)

    def __getitem__(self, key):
        return _wrapped(self._values[_unwrapped(key, strict=False)])

    def __setitem__(self, key, value):
        self._values[_unwrapped(key, strict=False)] = _unwrapped(value)

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self._values)

    def __int__(self):
        return int(self._values)

    def __float__(self):
        return float(self._values)


def asarray(values, dtype=None):
    if isinstance(values, ndarray):
        return ndarray(np.asarray(values._values, dtype))
    return ndarray(np.array(values, dtype))


def asnumpy(values):
    return values.get() if isinstance(values, ndarray) else np.asarray(values)


def get_default_memory_pool():
    return types.SimpleNamespace(free_bytes=lambda: 0)


cuda = types.SimpleNamespace(runtime=types.SimpleNamespace(getDeviceCount=lambda: 1))
linalg = types.SimpleNamespace(
    **{name: _on_device(getattr(np.linalg, name)) for name in np.linalg.__all__}
)


def __getattr__(name):
    found = getattr(np, name)
    return _on_device(found) if callable(found) and not isinstance(found, type) else found
