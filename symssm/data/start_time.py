from symssm.data.times import lead_times, reaching_back, require_start_at_zero  # noqa: F401
