from symssm.compiled.functions import cholesky  # noqa: F401
