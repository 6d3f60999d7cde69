import numpy as np

# For the samples of call forms that older versions of NumPy refuse.
NUMPY = np.lib.NumpyVersion(np.__version__)
