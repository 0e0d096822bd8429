"""Load PyTensor's numba backend even where it can't make its folder in the user's home."""

from importlib import import_module

from pytensor import config

_BACKEND = "pytensor.link.numba.cache"

try:
    import_module(_BACKEND)
except OSError:
    # PyTensor has checked that it can write to ``compiledir``. The setting has no public setter.
    _setting = config._config_var_dict["base_compiledir"]
    _base, _setting.val = config.base_compiledir, config.compiledir
    try:
        import_module(_BACKEND)
    finally:
        _setting.val = _base
