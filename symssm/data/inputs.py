from symssm.data.files import read_inputs  # noqa: F401
