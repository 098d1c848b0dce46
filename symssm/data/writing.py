from symssm.data.files import require_table_format, write_table  # noqa: F401
