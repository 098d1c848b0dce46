"""How large a model may be. Every limit is well above real use, and keeps a refusal quick."""

from symssm.support.errors import ModelError

CHARACTERS = 200_000  # of a model file, or of all the expressions of a model
STATES = 64
OUTPUTS = 64
NOISES = 128
INPUTS = 128
PARAMETERS = 512
FITTED_PARAMETERS = 100  # of a linear likelihood, whose code grows with their square
FITTED_SIZE = 2_500  # its states times its parameters, whose square its memory grows with
DEFINITIONS = 1_000
NAME_LENGTH = 100
NUMBER_LENGTH = 60
NESTING = 32  # brackets, signs and powers within one another
DEPTH = 64  # operations within one another, with named expressions written out
SIZE = 50_000  # operations in the whole model, with named expressions written out
EXPONENT = 100  # a constant exponent, or the product of those within one another


def require_at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ModelError(f"The model has {count:,} {what}, and the limit is {limit:,}.")
