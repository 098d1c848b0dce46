from symssm.compiled.packs import stack  # noqa: F401
