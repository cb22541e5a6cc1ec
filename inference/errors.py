"""The errors and warnings of inference."""


class UnsupportedModelError(ValueError):
    """The method cannot give a right answer for this model."""


class NumericalError(ArithmeticError):
    """The method reached no finite answer."""


class ConvergenceWarning(UserWarning):
    """A fit ended before it converged; `fit.converged` is False."""
