"""Every error derives from GradscopeError and from the built-in type that a user would catch."""


class GradscopeError(Exception):
    """Base class of all gradscope errors."""


class ArgumentError(GradscopeError, ValueError):
    """An argument has the right type and an unusable value."""


class IndexRangeError(ArgumentError, IndexError):
    """An index, a class label or a token that is out of range."""


class ArgumentTypeError(GradscopeError, TypeError):
    """An argument has the wrong type."""


class UnsupportedError(GradscopeError, TypeError, NotImplementedError):
    """A function or keyword that gradscope cannot differentiate."""


class UnsupportedAttributeError(GradscopeError, AttributeError):
    """An attribute that tensors lack, with what to write in its place."""


class GraphCutError(GradscopeError, TypeError):
    """A conversion that would lose a gradient."""


class AutogradError(GradscopeError, RuntimeError):
    """A backward pass or a write that cannot give the right gradient."""


class NodeLookupError(GradscopeError, LookupError):
    """A key that matches no node of a trace, or several where one is needed."""


class TraceError(GradscopeError, RuntimeError, ValueError):
    """A trace that lacks what was asked of it."""


class NonFiniteError(GradscopeError, FloatingPointError, ValueError):
    """A NaN or an infinity where only finite numbers make sense."""


class FileFormatError(GradscopeError, ValueError):
    """A file that is not a whole gradscope file within the limits, or something that cannot be saved as one."""


class FileAccessError(GradscopeError, OSError):
    """A file that the system could not read or write."""


class MissingFileError(FileAccessError, FileNotFoundError):
    """A file, or the folder for one, that does not exist."""


class FolderError(FileAccessError, IsADirectoryError):
    """A folder where a file is needed."""


class FilePermissionError(FileAccessError, PermissionError):
    """A file or a folder that the user may not read or write."""


class DeviceError(GradscopeError, RuntimeError):
    """A device that is unavailable, or tensors on different devices."""


class ZeroWeightsError(ArgumentError, ZeroDivisionError):
    """Weights that sum to zero, for which NumPy raises ZeroDivisionError."""
