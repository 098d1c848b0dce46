"""Whether this process will end after one piece of work, so that little is worth preparing for later."""

BRIEF = False  # the command sets it
